"""Files that hold keys or credentials. A folder is sent without them."""

import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path, PurePath

_NAMES = """
    .env .env.* *.env .envrc .netrc _netrc .pypirc .npmrc .git-credentials .gitcookies .htpasswd .pgpass .my.cnf .s3cfg
    .boto .dockercfg .vault-token .secrets *.token token token.txt kubeconfig *.kubeconfig credentials credentials.*
    *[-_]credentials.* secret.* secrets.* client_secret*.json service[-_]account*.json id_rsa* id_dsa* id_ecdsa*
    id_ed25519* *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx *.ovpn *.tfstate *.tfstate.*
    *.tfvars .*_history
""".split()  # noqa: SIM905
_FOLDERS = {".aws", ".azure", ".docker", ".gcloud", "gcloud", ".gnupg", ".huggingface", ".kube", ".secrets", ".ssh"}
_SOURCE_CODE = {".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".hpp", ".asc", ".cce"}
_CONTENTS = re.compile(
    rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY|PuTTY-User-Key-File|aws_secret_access_key"
    rb"|\b(?:npuq_[0-9a-f]{48}|hf_[A-Za-z]{34}|gh[pousr]_\w{36}|github_pat_\w{40}|glpat-[\w-]{20}|pypi-Ag[\w-]{50})"
)
_SNIFFED_BYTES = 16_384


def is_secret(file: Path, folder: Path) -> bool:
    """By its name, by a folder that it lies in from `folder` down, or by how it starts."""

    def read() -> bytes:
        with file.open("rb") as content:
            return content.read(_SNIFFED_BYTES)

    return looks_secret(folder.name / file.relative_to(folder), read)


def looks_secret(path: PurePath, read: Callable[[], bytes]) -> bool:
    if path.suffix in _SOURCE_CODE:
        return False
    is_named_so = _FOLDERS & set(path.parts) or any(fnmatch(path.name.lower(), each) for each in _NAMES)
    return bool(is_named_so or _CONTENTS.search(read()[:_SNIFFED_BYTES]))
