"""The JSON that crosses HTTP. Requests refuse unknown keys; answers may gain keys in any release."""
