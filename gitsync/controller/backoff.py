"""Slows the repairs of a resource that something else keeps changing back."""

from dataclasses import dataclass

from gitsync.model.plan import TargetKey

_FREE_REPAIRS = 5
_LONGEST_DELAY = 300.0
_CALM_SECONDS = 10.0  # A repair that lasts this long beyond its delay ends the fight.


@dataclass
class _Fight:
    repairs: int
    last: float

    @property
    def next_repair(self) -> float:
        over = min(self.repairs - _FREE_REPAIRS, 20)
        return self.last + (min(2.0**over, _LONGEST_DELAY) if over >= 0 else 0)


class RepairBackoff:
    def __init__(self) -> None:
        self._fights: dict[TargetKey, _Fight] = {}

    def repaired(self, target_key: TargetKey, now: float) -> None:
        fight = self._fights.get(target_key)
        self._fights[target_key] = _Fight(fight.repairs + 1 if fight else 1, now)

    def engaged(self, now: float) -> dict[TargetKey, float]:
        """The resources to leave alone for now, each with the seconds left."""
        self._fights = {
            target_key: fight
            for target_key, fight in self._fights.items()
            if now < fight.next_repair + _CALM_SECONDS
        }
        return {s: f.next_repair - now for s, f in self._fights.items() if now < f.next_repair}
