"""Tickets as Celery tasks on Redis."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from celery import Celery, signals
from kombu.exceptions import KombuError
from kombu.transport import redis
from redis import RedisError

from tensorkiln_workers.digests import digest
from tensorkiln_workers.redis_urls import connect, connection_options

log = logging.getLogger(__name__)

_TASK = "tensorkiln.ticket"
_QUEUE = "tensorkiln:tickets"
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}


class _Channel(redis.Channel):
    """Kombu reads a URL in its own way: it knows other options, and verifies no certificate. This gives it ours."""

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        options: dict[str, Any] = self.connection.client.transport_options["pool"]  # type: ignore[union-attr, index]
        self.connection_class = options["connection_class"]
        # Kombu derives a class from that, to hear when it disconnects.
        derived = super()._connparams(asynchronous)["connection_class"]  # type: ignore[misc]
        return options | {"connection_class": derived}


class _Transport(redis.Transport):
    Channel = _Channel


class CeleryTickets:
    def __init__(self, url: str) -> None:
        self._url = url
        # A request must not wait for Redis to come back.
        self._sender = _application({"pool": connection_options(url, **_TIMEOUTS), "max_retries": 0})
        self._redis = connect(url, retry=None, **_TIMEOUTS)

    def issue(self, count: int) -> None:
        self._send(_QUEUE, count)

    def waiting(self) -> int:
        return self._length(_QUEUE)

    def pass_to(self, abilities: str) -> None:
        if not self._length(queue := _queue_of(abilities)):
            self._send(queue, 1)

    def serve(self, work: Callable[[], None], drain: Callable[[], None], concurrency: int, abilities: str) -> None:
        """Calls `work` for each ticket. The handler of SIGTERM or SIGINT calls `drain`. Returns when all work has."""
        pool = connection_options(self._url, socket_timeout=None, socket_keepalive=True, health_check_interval=10)
        application = _application(
            # Acknowledgements stay in this process. One that failed to reach Redis would hold its slot for ever.
            {"pool": pool, "ack_emulation": False, "health_check_interval": 10},
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            # Together these keep a busy worker from holding a ticket that an idle one could use.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_enable_prefetch_count_reduction=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )

        @application.task(name=_TASK, ignore_result=True)
        def redeem() -> None:
            work()

        # Celery leaves logging alone if anyone listens for this.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_shutting_down.connect(lambda **_: drain(), weak=False)
        # The thread pool, because a prefork child may not have children.
        application.Worker(
            pool="threads",
            concurrency=concurrency,
            queues=[_QUEUE, _queue_of(abilities)],
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def _send(self, queue: str, count: int) -> None:
        try:
            for _ in range(count):
                self._sender.send_task(_TASK, queue=queue, retry=False, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            log.warning("a ticket was lost, which the sweep will make up for: %s", error)

    def _length(self, queue: str) -> int:
        try:
            return int(self._redis.llen(queue))
        except RedisError:
            return 0


def _queue_of(abilities: str) -> str:
    return f"{_QUEUE}:{digest(abilities)[:16]}"


def _application(transport_options: dict[str, object], **settings: object) -> Celery:
    application = Celery("tensorkiln", broker="redis://", set_as_current=False)
    application.conf.update(
        broker_transport=f"{__name__}:{_Transport.__name__}",
        broker_transport_options=transport_options,
        task_default_queue=_QUEUE,
        task_serializer="json",
        accept_content=["json"],
        **settings,
    )
    return application
