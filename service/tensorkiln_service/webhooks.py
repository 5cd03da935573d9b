"""Tells of a run's end, signed as Standard Webhooks specifies, at least once."""

from __future__ import annotations

import base64
import hmac
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from tensorkiln_service.run_schemas import show_run
from tensorkiln_workers.deployment import Deployment
from tensorkiln_workers.runs import deliveries
from tensorkiln_workers.runs.queries import find_run
from tensorkiln_workers.store.run_tables import Delivery

log = logging.getLogger(__name__)

POLL_SECONDS = 1
_TIMEOUT_SECONDS = 15
# So that one slow receiver does not hold up the others.
_AT_ONCE = 16


def deliver_webhooks(deployment: Deployment) -> None:
    if due := deliveries.claim_due(deployment.database, _AT_ONCE):
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(partial(_deliver, deployment), due))


def _deliver(deployment: Deployment, delivery: Delivery) -> None:
    secret = deployment.settings.webhooks.get(delivery.url)
    if secret is None:
        return deliveries.conclude(deployment.database, delivery, "the operator no longer lists it", is_final=True)
    run = show_run(find_run(deployment.database, delivery.project, delivery.run_id)).model_dump(mode="json")
    event = {"type": f"run.{run['state']}", "timestamp": run["ended_at"], "data": run | {"project": delivery.project}}
    body = json.dumps(event).encode()
    status, error = None, None
    try:
        # A redirect is not followed, since it could lead anywhere. Nor is the answer's body read.
        headers = _signed_headers(delivery.id, body, secret.get_secret_value())
        with httpx.stream("POST", delivery.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            status = response.status_code
            error = None if response.is_success else f"it answered {status}"
    except (httpx.HTTPError, httpx.InvalidURL) as failure:
        error = f"it cannot be reached: {type(failure).__name__}"
    if error is not None:
        log.warning("a webhook failed: %s", error, extra={"run_id": delivery.run_id, "attempt": delivery.attempts})
    return deliveries.conclude(deployment.database, delivery, error, is_final=status == httpx.codes.GONE)


def _signed_headers(id: str, body: bytes, secret: str) -> dict[str, str]:
    timestamp, key = str(int(time.time())), base64.b64decode(secret.removeprefix("whsec_"))
    signature = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
