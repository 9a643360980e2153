"""Prints the token that AWS's signer makes for REGION at TIME, with the keys in the environment."""

import sys
from datetime import datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

region, time = sys.argv[1:]
with patch("botocore.auth.get_current_datetime", return_value=datetime.strptime(time, "%Y%m%dT%H%M%SZ")):
    print(MSKAuthTokenProvider.generate_auth_token(region)[0])
