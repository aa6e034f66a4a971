"""A health rule judges by a credential's real value, and its reason never tells it."""

import pytest

from gitsync.config.rules import HealthRuleSettings
from gitsync.model.provider import Health
from gitsync.model.resource import Ref
from gitsync.rules.health_rules import HealthRules

LIVE = {"spec": {"password": "sunshine", "dsn": "host=db password=moonlight", "host": "db"}}


@pytest.mark.parametrize(
    ("reason", "told"),
    [
        ("resource.spec.host + ' refuses ' + resource.spec.password", "db refuses (secret)"),
        ("resource.spec.password.substring(1).upperAscii()", "SECRET)"),
        ("resource.spec.dsn", "host=db password=(secret)"),
    ],
)
def test_a_reason_is_made_from_the_masked_resource(reason, told):
    degraded = "resource.spec.password == 'sunshine'"
    settings = HealthRuleSettings(kind="Db", healthy="false", degraded=degraded, reason=reason)
    condition = HealthRules([settings])(Ref("example.com/v1", "Db", None, "db"))(LIVE)
    assert (condition.health, condition.reason) == (Health.DEGRADED, told)
