"""Property tests that give the same verdict on every run, however busy the machine is."""

from hypothesis import HealthCheck, settings


def seeded(examples):
    untimed = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    return settings(derandomize=True, database=None, max_examples=examples, **untimed)
