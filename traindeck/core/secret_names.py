"""Decides from a setting's name and value whether it is a secret."""

import re
from collections.abc import Sequence

from traindeck.core.formatting import split_identifier

HIDDEN = "[hidden]"

SERVICES = {
    *("api", "auth", "aws", "azure", "gcp", "wandb", "openai", "anthropic", "hf", "huggingface", "hub", "comet"),
    *("neptune", "mlflow", "clearml", "kaggle", "roboflow", "gemini", "google", "cohere", "mistral", "groq"),
    *("github", "gitlab", "slack", "telegram", "discord", "stripe", "sentry"),
}
_KEY_OWNERS = SERVICES | {
    *("access", "secret", "private", "account", "license", "licence", "subscription", "service", "encryption"),
    *("signing", "client", "app", "master", "session", "storage", "ssh", "s3", "refresh"),
}
_LOGIN_OWNERS = {"db", "database", "user", "admin", "root", "smtp", "mail", "ftp", "proxy", "redis", "mysql", "pg"}
_PASSWORDS = ("password", "passwords", "passwd", "passphrase")
_CREDENTIALS = {"apikey", "apitoken", "authtoken", "accesskey", "accesstoken", "secretkey", "privatekey"}
_CREDENTIALS |= {"credential", "credentials", "secret", "secrets"}
_AMBIGUOUS_CREDENTIALS = {"token", "auth", "authorization", "bearer", "cookie", "jwt", "pat", "pw", "pwd", "webhook"}
"""These also start names of ordinary settings, such as `token_pooling`."""
_DEPLOYMENT_SUFFIXES = {
    *("prod", "production", "dev", "staging", "test", "local", "read", "write", "ro", "rw", "readonly", "old", "new"),
    *("backup", "primary", "secondary", "value", "header"),
}
_METADATA_SUFFIXES = {
    *("file", "filename", "path", "dir", "directory", "env", "var", "variable", "name", "field", "column", "col"),
    *("type", "kind", "mode", "method", "scheme", "format", "provider", "pattern", "policy", "algorithm"),
    *("length", "len", "size", "count", "limit", "budget", "dim", "index", "idx", "ids", "ttl", "timeout", "expiry"),
}
"""After a secret's name, these say that the value describes the secret: `password_file` is a path."""
_VOCABULARY_PREFIXES = {
    *("pad", "padding", "eos", "bos", "sos", "eot", "unk", "oov", "sep", "cls", "class", "mask", "blank", "special"),
    *("start", "end", "stop", "first", "last", "next", "per", "max", "min", "num", "image", "placeholder"),
    *("initializer", "delimiter", "prefix", "suffix"),
}
"""Before `token`, these say that it is a unit of text."""

_SMALL_NUMBER = re.compile(r"-?(\d{1,3}|\d*\.\d+)(e-?\d+)?")
"""Such a value shows that `pw` is a weight, or `pat` a patience."""
_GENERATED_VALUE = re.compile(r"(?=[\w+/=.-]*?(?:[A-Za-z]\d+[A-Za-z][\w+/=.-]*?){2})[\w+/=.-]{16,}", re.ASCII)
"""16 or more characters in which letters and digits alternate, as in a random key."""


def is_secret(path: Sequence[str], value: object) -> bool:
    """Return whether `value` is a secret. `path` holds the keys that lead to it, such as `["wandb", "key"]`."""
    text = str(value)
    if not path or isinstance(value, bool) or text.lower() in ("", "none", "null", "true", "false", HIDDEN):
        return False
    words = _split_name(path[-1])
    if not words or words[-1] in _METADATA_SUFFIXES:
        return False
    if any(word.endswith(_PASSWORDS) for word in words):
        return True
    if _SMALL_NUMBER.fullmatch(text):
        return False
    parent_words = {word for name in path[:-1] for word in _split_name(name)}
    return any(_names_credential(words, index, parent_words, value) for index in range(len(words)))


def _split_name(name: str) -> list[str]:
    return [
        word.rstrip("0123456789") if word != "s3" else word for word in split_identifier(name) if not word.isdigit()
    ]


def _names_credential(words: list[str], index: int, parent_words: set[str], value: object) -> bool:
    """Return whether `words[index]`, with its neighbours in the name, says that `value` is a credential."""
    word, suffixes = words[index], set(words[index + 1 :])
    prefixes = {words[index - 1]} if index else set()
    is_generated = isinstance(value, str) and bool(_GENERATED_VALUE.fullmatch(value))
    has_owner = bool(prefixes & _KEY_OWNERS or suffixes & SERVICES)
    if word in _CREDENTIALS:
        return True
    if word == "pass":
        return len(words) == 1 or bool(prefixes & _LOGIN_OWNERS)
    if word in ("key", "keys"):
        return has_owner or is_generated or (len(words) == 1 and bool(parent_words & _KEY_OWNERS))
    if word not in _AMBIGUOUS_CREDENTIALS:
        return False
    if word == "token":
        is_special_token = re.fullmatch(r"<.*>|\[.*]", str(value))
        if prefixes & _VOCABULARY_PREFIXES or isinstance(value, int) or is_special_token:
            return False
    return suffixes <= _DEPLOYMENT_SUFFIXES or has_owner or bool(prefixes & _LOGIN_OWNERS) or is_generated
