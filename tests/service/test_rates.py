import pytest
from fastapi import HTTPException
from tests.support.stores import Redis, running

from tensorkiln_service.rates import RateLimit
from tensorkiln_workers.settings import Settings


def test_the_apis_of_a_fleet_share_one_count_and_each_keeps_its_own_while_redis_is_away():
    with running(Redis) as (redis,):
        stores = {"redis_url": redis.url, "database_url": "postgresql://", "blob_url": "s3://kiln"}
        first, second = (RateLimit(Settings(max_requests_per_minute=2, **stores)) for _ in range(2))
        first.count("project", "ours")
        second.count("project", "ours")
        second.count("project", "theirs")
        with pytest.raises(HTTPException, match="429") as refusal:
            first.count("project", "ours")
        assert 0 < int(refusal.value.headers["Retry-After"]) <= 60
        redis.stop()
        first.count("project", "ours")
        first.count("project", "ours")
        with pytest.raises(HTTPException, match="429"):
            first.count("project", "ours")
