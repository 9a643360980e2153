"""The component's side of the WIT. componentize-py generates `wit_world` while it builds."""
