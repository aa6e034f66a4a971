"""What `gitsync demo --keep` adds, so that the web page has something to show."""

import yaml


def _file(stack: str, name: str, content: str, after: str = "") -> dict[str, str | None]:
    marks = {"annotations": {"gitsync/depends-on": f"File/{after}"}} if after else {}
    manifest = {
        "apiVersion": "files.gitsync/v1",
        "kind": "File",
        "metadata": {"name": name, **marks},
        "spec": {"path": f"{stack}/{name}", "content": content},
    }
    return {f"{stack}/{name}.yaml": yaml.safe_dump(manifest, sort_keys=False)}


def _server(port: int, workers: int) -> str:
    return f"listen = {port}\nworkers = {workers}\ntimeout = 30s\n"


_COUPONS = (
    _file("apps/checkout", "coupons.csv", "code,percent\nWELCOME,10\nSPRING,15\n")
    | _file("apps/checkout", "coupons.conf", "source = coupons.csv\n", after="coupons.csv")
    | _file("apps/checkout", "expiry.cron", "0 3 * * * expire-coupons\n")
)
_SERVICES = (
    _file("edge/proxy", "proxy.conf", "upstream = 127.0.0.1:8080\ngzip = on\n")
    | _file("tools/logging", "rotate.conf", "keep = 14\ncompress = yes\n")
    | _file("apps/catalog", "server.conf", _server(8081, 2))
    | _file("apps/checkout", "server.conf", _server(8082, 2) + "coupons = on\n")
    | _file("apps/catalog", "prices.csv", "sku,price\nchair,49\n")
    | _file("apps/catalog", "import.cron", "0 * * * * import prices.csv\n", after="prices.csv")
    | _file("apps/search", "server.conf", _server(8083, 2))
    | _file("apps/mailer", "server.conf", _server(8084, 1))
    | _file("tools/backup", "backup.cron", "0 2 * * * backup --all\n")
)
_TYPO = (
    "apiVersion: files.gitsync/v1\nkind: File\nmetadata: {name: limits}\n"
    "spec: {path: limits.conf, contnet: rate=100}\n"
)

OPENING = "Add the shop's services", _SERVICES | _COUPONS
COMMITS: list[tuple[str, dict[str, str | None]]] = [
    ("Give the catalog more workers", _file("apps/catalog", "server.conf", _server(8081, 6))),
    ("Limit the rate of requests", {"edge/proxy/limits.yaml": _TYPO}),
    (
        "Retire coupons",
        dict.fromkeys(_COUPONS) | _file("apps/checkout", "server.conf", _server(8082, 4)),
    ),
]
PAUSE = {"stacks": ["apps/mailer"], "reason": "moving to another relay"}
EDIT = "tools/backup/backup.cron", "0 5 * * 0 backup --all\n"
