"""Finds and hides secrets. Whatever goes from a user's script or command into a log directory passes through here."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from traindeck.core.secret_names import HIDDEN, SERVICES, is_secret

__all__ = [
    "HIDDEN",
    "find_environment_secrets",
    "hide_known_secrets",
    "redact_code",
    "redact_output",
    "redact_secrets",
]

_MIN_DISTINCTIVE_LENGTH = 8
"""A shorter secret can occur in unrelated text by chance."""

_NAME = r"(?P<name>[\w.-]{0,80}?(?i:pass|pw|pat|key|token|secret|auth|cred|bearer|cookie|jwt|webhook)[\w.-]{0,80}+)"
_VALUE = r"""(?P<secret>(?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"'&;,{\[][^\s"'&;,]*)"""
_NAMED = [
    re.compile(
        rf"""(?<![\w.-])(?={_NAME}(?:=| += +(?=["'])|["']? *: *)\[?["']?(?:(?:Bearer|Basic|Token) )?{_VALUE})"""
    ),
    re.compile(rf"""(?<!\S)(?=--?{_NAME} +["']?(?!-){_VALUE})"""),
]
_ASSIGNED = re.compile(
    rf"""(?<![\w.-])(?={_NAME}(?:(?:\\?["']\]|: [\w\[\]|. ]+?)? *= *"""
    r"""|\\?["'],(?:[^()]{0,200}?default=| *)(?=\\?["']))"""
    r"""[bfr]?\\?["']?(?P<secret>(?<=")[^"\n]*[^"\n\\]|(?<=')[^'\n]+|[^\s"'()\[\]{},]+(?=[ \t\r]*$)))""",
    re.MULTILINE,
)
"""A literal that code or a settings file gives to a name, as in `key = "…"` or `setdefault("KEY", "…")`."""
_UNNAMED = [
    re.compile(r"://[^\s/:]*:(?P<secret>[^\s/]+)@"),
    re.compile(r"://(?P<secret>[\w-]{20,})@"),
    re.compile(r"[?&](?:key|sig|signature|x-amz-signature)=(?P<secret>[^\s&\"']+)", re.IGNORECASE),
    re.compile(r"\bBearer (?P<secret>[\w.~+/=-]{8,})"),
    re.compile(r"hooks\.slack\.com/services/(?P<secret>[\w/]+)"),
    re.compile(r"(?<![\w-])(?P<secret>(?:hf|gh[opsur])_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[A-Z0-9]{16})"),
    re.compile(r"(?<![\w-])(?P<secret>(?:sk|glpat|xox[abp])-(?=[\w-]*[A-Za-z0-9]{16})[\w-]+)"),
    re.compile(r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?)"),
]
_ENCLOSING_SERVICE = re.compile(
    rf"""\b({"|".join(sorted(SERVICES))})\w*["']?(?: *[:=] *\w*[{{(]|[.\w]*\(|:(?=\r?\n ))[^{{}}()]*\Z""", re.IGNORECASE
)
"""Matches text that ends inside a service's mapping, call or YAML block, such as `'wandb': {'project': 'x', '`."""
_MAX_SCOPE_LENGTH = 300


def redact_secrets(value: Any, secrets: set[str] | None = None) -> Any:
    """Replace each secret with `HIDDEN` in a text, an argument list or nested settings. `secrets` collects them."""
    secrets = set() if secrets is None else secrets
    redacted = _redact_value((), value, secrets)
    return _hide_repeats(redacted, {secret for secret in secrets if len(secret) >= _MIN_DISTINCTIVE_LENGTH})


def redact_code(code: str) -> str:
    return _redact_text(code, set(), [*_NAMED, _ASSIGNED])


def redact_output(text: str, secrets: Collection[str]) -> str:
    """Hide `secrets` in a program's output, and the values that it prints beside a secret's name.

    Only values of `_MIN_DISTINCTIVE_LENGTH` or more characters are inferred from a name other than a password's,
    because output such as `next token: the` is common.
    """
    return _redact_text(hide_known_secrets(text, secrets), set(), min_length=_MIN_DISTINCTIVE_LENGTH)


def find_environment_secrets(environment: Mapping[str, str]) -> set[str]:
    """Return the secrets among environment variables. Paths, such as the value of `PWD`, are not secrets."""
    secrets: set[str] = set()
    redact_secrets({name: value for name, value in environment.items() if not re.match(r"/|\w:\\", value)}, secrets)
    return {secret for secret in secrets if len(secret) >= _MIN_DISTINCTIVE_LENGTH}


def hide_known_secrets(text: str, secrets: Collection[str], *, keep_byte_length: bool = False) -> str:
    """Replace known `secrets`, also as `repr` and JSON escape them. A short one is kept inside a longer word.

    `keep_byte_length` pads or truncates each replacement, so that a file can be overwritten in place.
    """
    spellings = {form for secret in secrets for form in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])}
    for secret in sorted(spellings, key=len, reverse=True):
        if secret not in text:
            continue
        pattern, replacement = re.escape(secret), HIDDEN
        if len(secret) < _MIN_DISTINCTIVE_LENGTH:
            pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
        if keep_byte_length:
            length = len(secret.encode(errors="surrogateescape"))
            replacement = HIDDEN.ljust(length) if length >= len(HIDDEN) else "*" * length
        text = re.sub(pattern, replacement, text)
    return text


def _redact_value(path: tuple[str, ...], value: Any, secrets: set[str]) -> Any:
    """`path` holds the keys that lead to `value`, the outermost first."""
    if isinstance(value, Mapping):
        if is_secret(path, value):  # every entry of `credentials` is one
            return {key: _redact_value(path, item, secrets) for key, item in value.items()}
        return {key: _redact_value((*path, str(key)), item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # In an argument list, a flag names the item after it.
        flags = [item if isinstance(item, str) and re.fullmatch(r"--?[\w.-]+", item) else "" for item in value]
        paths = [
            (previous_flag,) if previous_flag and not flag else path
            for previous_flag, flag in zip(["", *flags], flags, strict=False)
        ]
        return type(value)(map(partial(_redact_value, secrets=secrets), paths, value, strict=False))
    if is_secret(path, value):
        secrets.add(str(value))
        return HIDDEN
    if not isinstance(value, str):
        return value
    # The value of an argument such as --password=a;b extends to the end of the argument.
    if (option := re.fullmatch(r"(--?[\w.-]+)=(.+)", value, re.DOTALL)) and is_secret([option[1]], option[2]):
        secrets.add(option[2])
        return f"{option[1]}={HIDDEN}"
    return _redact_text(value, secrets, path=path)


def _hide_repeats(value: Any, secrets: set[str]) -> Any:
    """Hide `secrets` where they recur under other names, such as inside a URL."""
    if isinstance(value, Mapping):
        return {key: _hide_repeats(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_hide_repeats(item, secrets) for item in value)
    return hide_known_secrets(value, secrets) if isinstance(value, str) else value


def _redact_text(
    text: str,
    secrets: set[str],
    named_patterns: Sequence[re.Pattern[str]] = _NAMED,
    *,
    path: tuple[str, ...] = (),
    min_length: int = 1,
) -> str:
    spans = [match.span("secret") for pattern in _UNNAMED for match in pattern.finditer(text)]
    spans += _find_named_secrets(text, named_patterns, path, min_length)
    pieces, offset = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= offset:
            pieces += [text[offset:start], HIDDEN]
            secrets.add(text[start:end])
        offset = max(offset, end)
    return "".join([*pieces, text[offset:]])


def _find_named_secrets(
    text: str, patterns: Sequence[re.Pattern[str]], path: tuple[str, ...], min_length: int
) -> Iterator[tuple[int, int]]:
    for pattern in patterns:
        for match in pattern.finditer(text):
            name, value = match["name"], match["secret"]
            if text.startswith(HIDDEN, max(0, match.start("secret") - 1)):
                continue
            if len(value) < min_length and "passw" not in name.lower():
                continue
            scope = _ENCLOSING_SERVICE.search(text, max(0, match.start() - _MAX_SCOPE_LENGTH), match.start())
            if is_secret([*path, scope[1], name] if scope else [*path, name], value):
                yield match.span("secret")
