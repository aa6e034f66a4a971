"""Whether a value is a credential, going by the name that it is given."""

import re
from enum import IntEnum
from functools import lru_cache


class Suspicion(IntEnum):
    """What a name says about its value."""

    NONE = 0
    SOME = 1  # It may also name or describe a credential, so the value must look made up.
    LIKELY = 2  # Anything counts but a name of several plain words, such as `db-login`.
    STRONG = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Every name that can be suspicious holds one of these.
NAME_HINTS = (
    *("pass", "pw", "secret", "token", "key", "cred", "auth", "salt", "pepper", "psk", "cookie"),
    *("netrc", "userlist", "stringdata", "dockerconfig", "dockercfg", "bearer", "jwt"),
    *("_pat", "-pat", "community", "securejson", "otlp"),
)
_PASSWORD = re.compile(
    r"[a-z]*(?:passwords?|passwort|passwd|passphrase|passcode|apikeys?|secretkey|accesskey|privatekey)"
    r"|(?!(?:by|(?:en)?com|sur|over|under|tres|multi|low|high|band|ask)pass)[a-z]*pass"
    r"|[a-z]*(?:pwd|token)"
    r"|(?:db|pg|store|key|smtp|admin|root|user|bind|ssh)?pw|(?:client|app|jwt)secret"
    r"|masterauth|authorization|psk|pepper|netrc|userlist|dockerconfigjson|dockercfg"
)
_MAY_BE_CREDENTIAL = _words("secret secrets tokens credential credentials creds auth salt cookie")
_MAY_BE_CREDENTIAL |= _words("bearer jwt pat community")
_BEFORE_KEY = _words(
    "api access secret private license licence encryption encrypt signing master account auth app "
    "application shared preshared session hmac jwt admin integration subscription unseal storage "
    "gossip root aes crypto cipher deploy ingest ingestion write"
)
_BEFORE_SECRET = _words(
    "client app api jwt session cookie signing shared consumer hmac csrf access encryption"
)
# `existingSecret` names a Secret, and `existingSecretKey` a key in one.
_REFERRING = _words("existing csi")
_SECRET_REFERRING = _words("tls ssl ca cert certs certificate k8s kube kubernetes config external")
_HARMLESS_KEY = _words(
    "host cache topology label annotation partition sort hash range primary foreign object kms "
    "idempotency site publishable authorized public pub gpg group dedup lock state"
)
_SWITCH = _words(
    "use enable disable allow require create generate show skip is has mount automount min max "
    "proxy fastcgi uwsgi grpc scgi first second single multi eos bos pad unk"
)
# What may follow a credential's name and still leave it the credential itself.
_NEUTRAL = _words(
    "value values data base b64 base64 plain plaintext text txt string hash hashed raw json pem "
    "old new current previous prod production staging dev test wo"
)
_DESCRIBING = _words(
    "name names ref refs reference file files filename path paths dir directory url uri endpoint "
    "id ids arn type types mode method methods policy length size ttl timeout expiry expiration "
    "lifetime duration interval seconds days age enabled disabled required namespace env var "
    "variable field header prefix suffix format pattern regex provider store class selector user "
    "username email host port domain version algorithm encryption source command cmd script mount "
    "volume label labels annotation annotations checksum digest sha sha256 fingerprint image tag "
    "issuer audience scope scopes realm role claim count limit template description engine backend"
)
_WORD = re.compile(r"(?:[Bb]ase64|[Bb]64|[Ss]ha256|[Kk]8s|[Ss]3)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 200
_LONGEST_HARMLESS = 512

_HARMLESS = re.compile(
    r"""(?i:true|false|yes|no|on|off|null|none|nil|enabled?|disabled?|required|optional|auto)
      | [01~] | -1 | [^\w]{1,2} | \*+
      | (?i:argon2(?:id|i|d)?|[bs]crypt|pbkdf2(?:[-_]sha\d+)?|(?:scram-)?sha-?(?:1|256|512)|md5)
      | (?:(?:\d{1,5}|\d{4,9}00)(?!\d)(?:\.\d+)?\ ?
           (?:ns|us|µs|ms|s|m|h|d|w|y|(?:sec|second|min|minute|hour|day)s?))+
      | P(?:\d+[YMWD])*(?:T(?:\d+[HMS])+)?
      | (?:(?i:bearer|basic|token)\ )?                           # To be filled in elsewhere.
        (?: \.{3} | \$\{[^{}]*\} | \$\(.*\) | `.+\ .+` | \$[0-9@*] | \$[A-Za-z_]\w*
          | \$__\w+\{.*\}
          | \$?\{\{.*\}\} | %\(\w+\)s | %[A-Z_]+% | %[sv]
          | \{[A-Za-z_.:]*\} | <[A-Za-z][\w\ :/\#.-]*> | __[A-Z_]+__ )
      | (?:[A-Z]:|~)?[\w./\\-]+\.(?:ya?ml|json|pem|key|crt|conf|txt|p12|pfx|jks)
      | (?:\$\(|`)[a-z]+\ .* | \$\{\w+:-\$.* | \{\{-?\ .*        # A command or a template begins.
      | \$[a-z][a-z0-9-]*[.:][a-zA-Z.:_-]+                       # Argo CD's way to name a Secret.
      | \([a-z\ ]+\)(?:\ \([a-z]+\))?                            # gitsync's own stand-ins.
      | ENC\[.*\] | (?:vault:|ref\+|arn:aws|op://|env:|file:|projects/|os\.environ)\S+
      | (?:var|local|data|module)\.[\w.\[\]-]+
      | (?:~|\.{1,2})?(?:/\.{0,2}[a-z_][a-z0-9_.-]*)(?:/[\w.@-]+)+/? | \./[\w.-]+
      | (?:[\w./:-]+@)?sha(?:1|256|384|512)[:-][0-9A-Za-z+/=]{32,}
      | [a-z0-9.-]+(?::\d+)?(?:/[a-z0-9._-]+)+:[\w.-]+            # An image.
      | [a-z0-9.-]+\.[a-z]{2,}(?::\d+)?(?:/[a-z0-9._-]+)+
      | [a-z][a-z0-9+]*://\S*                                    # Its login is found by shape.
    """,
    re.VERBOSE,
)
_VARIABLE = re.compile(r"(?:(?i:bearer|basic|token) )?\$([A-Za-z_]\w*)")
# A path, or a name with marks around it. A password may look so by chance.
_DRESSED_NAME = re.compile(r"(?:[<{%]|\$\(|env:|file:)[\w ./:#-]+[>}%)]?|[\w~./\\-]+")
_SECRET_NAME_WORDS = _words(
    "secret secrets credentials creds login auth tls cert config env db database token key keys"
)
_DEFAULTED = re.compile(r"\$\{\w+:[-=]?(?![-=?\ ])[^{}$]+\}")
_PLAIN_PART = re.compile(r"(?:[a-z]+|[A-Z]+)\d{0,3}|(?:[A-Z]?[a-z]{2,}+\d?)++[A-Z]*|\d{1,4}|k[38]s")
_OBJECT_NAME = re.compile(r"[a-z]{2,}[0-9]?[a-z]*(?:[-./][a-z0-9]{1,20})+")


@lru_cache(maxsize=8192)
def _suspicion(name: str) -> Suspicion:
    words = [word.lower() for word in _WORD.findall(name.rpartition("/")[2])]
    while len(words) > 1 and words[-1] in _NEUTRAL:
        words.pop()
    if words[-1:] == ["user"] and _has_password(words):  # The user's password, or its user.
        return Suspicion.SOME
    if not words or words[-1] in _DESCRIBING:
        return Suspicion.NONE
    if name.lower().replace("_", "") in ("secretstring", "secretvalue", "secretdata"):
        return Suspicion.STRONG
    if name in ("PWD", "OLDPWD") or name.startswith("checksum/"):
        return Suspicion.NONE
    *earlier, last = words
    before = earlier[-1] if earlier else ""
    if _PASSWORD.fullmatch(last):
        if before in _SWITCH and last == "pass":  # `proxy_pass` is nginx's, `PROXY_PASS` is not.
            return Suspicion.SOME if name.isupper() else Suspicion.NONE
        is_setting = last == "token" and (before in _SWITCH or earlier[:1] in (["max"], ["min"]))
        names_a_key = "existing" in earlier and "secret" in earlier
        return Suspicion.SOME if is_setting or names_a_key else Suspicion.STRONG
    if _REFERRING.intersection(words) or (before == "pull" and last.startswith("secret")):
        return Suspicion.NONE
    if last in ("key", "keys"):
        if before in _BEFORE_KEY:
            # Charts say which key of a Secret to read with `passwordSecretKey` and the like.
            is_known = earlier[-2:-1] in (["aws"], ["s3"], ["minio"], ["app"], ["jwt"])
            names_a_key = _has_password(earlier) or (name.endswith("SecretKey") and not is_known)
            return Suspicion.SOME if names_a_key else Suspicion.STRONG
        return Suspicion.SOME if earlier and before not in _HARMLESS_KEY else Suspicion.NONE
    if last == "secret":
        if before in _SECRET_REFERRING:
            return Suspicion.NONE
        is_variable = name.isupper() and not _has_password(earlier)
        is_shared = before in ("webhook", "oauth", "hook")
        if before in _BEFORE_SECRET or (is_variable and is_shared):
            return Suspicion.STRONG
        return Suspicion.LIKELY if is_variable or is_shared else Suspicion.SOME
    if (before, last) in (("erlang", "cookie"), ("redis", "auth")):
        return Suspicion.STRONG
    if last in _MAY_BE_CREDENTIAL or _has_password(earlier) or "secret" in earlier:
        is_variable = name.isupper() and "password" in earlier and len(words) > 2
        is_account = is_variable and last in ("admin", "root", "replica", "readonly")
        return Suspicion.STRONG if is_account else Suspicion.SOME
    is_login = last == "headers" and "otlp" in earlier  # OpenTelemetry's way to give one.
    return Suspicion.SOME if last.endswith("secret") or is_login else Suspicion.NONE


def _has_password(words: list[str]) -> bool:
    return any(map(_PASSWORD.fullmatch, words))


def suspicion_of(name: str) -> Suspicion:
    """Of a field, a variable, an option or a file, in any style of capitals and separators."""
    return _suspicion(name) if len(name) <= _LONGEST_NAME else Suspicion.NONE


def is_credential(value: str, suspicion: Suspicion) -> bool:
    """Whether this is the credential itself, and no switch, duration, path or reference."""
    value = value.strip()
    if not (suspicion and value) or is_harmless(value):
        return False
    if suspicion is Suspicion.LIKELY:
        return not _names_a_secret(value)
    return suspicion is Suspicion.STRONG or looks_made_up(value)


def _names_a_secret(value: str) -> bool:
    """Like `db-login` or `prod/shop/db`, and unlike a passphrase."""
    if not re.fullmatch(r"[a-z]++\d?(?:[-/][a-z]++\d?)++", value):
        return False
    return "/" in value or not _SECRET_NAME_WORDS.isdisjoint(value.split("-"))


def is_harmless(value: str) -> bool:
    if len(value) > _LONGEST_HARMLESS:
        return value.startswith("ENC[")
    if not _HARMLESS.fullmatch(value) or _DEFAULTED.fullmatch(value):
        return False
    if variable := _VARIABLE.fullmatch(value):
        return _is_variable_name(variable[1])
    if re.fullmatch(r"<[A-Za-z]+\d\w*>", value):
        return bool(suspicion_of(value))
    return not (_DRESSED_NAME.fullmatch(value) and _has_generated_part(value))


def _is_variable_name(name: str) -> bool:
    """Whether `$name` is more likely a variable than a password such as `$ecretsauce`."""
    if not all(_PLAIN_PART.fullmatch(part) or len(part) < 6 for part in name.split("_")):
        return False
    return "_" in name or len(name) < 5 or bool(suspicion_of(name))


def _has_generated_part(value: str) -> bool:
    parts = re.findall(r"[A-Za-z0-9]{8,}", value)
    is_duration = re.fullmatch(r"P[\dYMWDTHS]+", value)
    return not is_duration and any(
        part != part.lower() and not _PLAIN_PART.fullmatch(part) for part in parts
    )


def looks_made_up(value: str) -> bool:
    """Whether it is one long word that is neither a name nor a number."""
    if len(value) < 8 or len(value.split(None, 1)) > 1 or re.fullmatch(r"[\d.:,-]+", value):
        return False
    if len(value) <= _LONGEST_NAME and _OBJECT_NAME.fullmatch(value):
        return False
    parts = re.split(r"[-_./:,=*\[\]()|]+", value)
    return not all(len(part) < 32 and _PLAIN_PART.fullmatch(part) for part in parts if part)
