"""Tickets as Celery tasks on Redis."""

from __future__ import annotations

import logging
from collections.abc import Callable

from celery import Celery, signals
from kombu.exceptions import KombuError
from redis import Redis, RedisError

log = logging.getLogger(__name__)

_TASK = "tensorkiln.ticket"
_QUEUE = "tensorkiln:tickets"
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}


class CeleryTickets:
    def __init__(self, url: str) -> None:
        self._url = url
        # A request must not wait for Redis to come back.
        self._sender = _application(url, broker_transport_options={**_TIMEOUTS, "max_retries": 0})
        self._redis = Redis.from_url(url, retry=None, **_TIMEOUTS)

    def issue(self, count: int) -> None:
        try:
            for _ in range(count):
                self._sender.send_task(_TASK, retry=False, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            log.warning("a ticket was lost, which the sweep will make up for: %s", error)

    def waiting(self) -> int:
        try:
            return int(self._redis.llen(_QUEUE))
        except RedisError:
            return 0

    def serve(self, work: Callable[[], None], drain: Callable[[], None], concurrency: int) -> None:
        """Calls `work` for each ticket. On SIGTERM or SIGINT calls `drain`, and returns when all calls have."""
        application = _application(
            self._url,
            # Acknowledgements stay in this process. One that failed to reach Redis would hold its slot for ever.
            broker_transport_options={"ack_emulation": False, "socket_keepalive": True, "health_check_interval": 10},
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
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()


def _application(url: str, **settings: object) -> Celery:
    application = Celery("tensorkiln", broker=url, set_as_current=False)
    application.conf.update(task_default_queue=_QUEUE, task_serializer="json", accept_content=["json"], **settings)
    return application
