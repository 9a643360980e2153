import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Checks MSK's IAM tokens by the rules of Signature Version 4, with no code from AWS.
 *
 * <p>The file keys/ID holds a key's secret, session token, principal and expiry, one a line. Each login
 * adds its verdict and its token to the file logins.
 */
public final class IamValidator implements AuthenticateCallbackHandler {
    private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX");

    private Path dir;
    private String region;

    private record Session(String value, String principalName, long lifetimeMs, Long startTimeMs, Set<String> scope)
            implements OAuthBearerToken {}

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {
        dir = Path.of((String) jaas.get(0).getOptions().get("dir"));
        region = (String) jaas.get(0).getOptions().get("region");
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback login) {
                String verdict = "accepted";
                try {
                    login.token(validate(login.tokenValue()));
                } catch (GeneralSecurityException | RuntimeException refusal) {
                    verdict = refusal instanceof SecurityException ? refusal.getMessage() : "malformed";
                    login.error(verdict, null, null);
                }
                String line = verdict + " " + login.tokenValue() + "\n";
                Files.writeString(dir.resolve("logins"), line, StandardOpenOption.APPEND);
            }
        }
    }

    private Session validate(String token) throws GeneralSecurityException, IOException {
        URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), UTF_8));
        Map<String, String> query = new TreeMap<>();
        for (String pair : url.getRawQuery().split("&")) {
            String[] parts = pair.split("=", 2);
            query.put(parts[0], URLDecoder.decode(parts[1], UTF_8));
        }
        String signature = query.remove("X-Amz-Signature");
        require(query.remove("User-Agent") != null, "no_user_agent");
        require("kafka-cluster:Connect".equals(query.get("Action")), "wrong_action");

        String time = query.get("X-Amz-Date");
        String host = "kafka." + region + ".amazonaws.com";
        String scope = time.substring(0, 8) + "/" + region + "/kafka-cluster/aws4_request";
        String[] credential = query.get("X-Amz-Credential").split("/", 2);
        require(host.equals(url.getHost()) && scope.equals(credential[1]), "wrong_region");
        Path file = dir.resolve("keys").resolve(credential[0]);
        require(Files.exists(file), "unknown_key");
        List<String> key = Files.readAllLines(file);
        require(key.get(1).equals(query.getOrDefault("X-Amz-Security-Token", "")), "wrong_session_token");

        StringJoiner canonical = new StringJoiner("&");
        query.forEach((name, value) -> canonical.add(name + "=" + encode(value)));
        String request = String.join("\n", "GET", "/", canonical.toString(), "host:" + host, "", "host", sha256(""));
        byte[] secret = ("AWS4" + key.get(0)).getBytes(UTF_8);
        for (String part : scope.split("/")) {
            secret = hmac(secret, part);
        }
        byte[] expected = hmac(secret, String.join("\n", "AWS4-HMAC-SHA256", time, scope, sha256(request)));
        require(HexFormat.of().formatHex(expected).equals(signature), "wrong_signature");

        long signed = TIME.parse(time, Instant::from).toEpochMilli();
        long expires = Math.min(signed + 1000 * Long.parseLong(query.get("X-Amz-Expires")), Long.parseLong(key.get(3)));
        require(System.currentTimeMillis() < expires, "expired");
        return new Session(token, key.get(2), expires, signed, Set.of());
    }

    private static void require(boolean holds, String refusal) {
        if (!holds) {
            throw new SecurityException(refusal);
        }
    }

    private static String encode(String value) {
        return URLEncoder.encode(value, UTF_8).replace("+", "%20").replace("*", "%2A").replace("%7E", "~");
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    @Override
    public void close() {}
}
