// Keeps a page current: a job by its events, and each [data-live] part by asking for the page again.

const REFRESH_MS = 3000;
const offline = document.querySelector("[data-offline]");
const job = document.querySelector("[data-follow]");

function follow() {
  const events = new EventSource(job.dataset.follow);
  events.onopen = () => (offline.hidden = true);
  events.onerror = () => {
    offline.hidden = false;
    // A browser retries a lost connection by itself, but not an answer that is an error.
    if (events.readyState === EventSource.CLOSED) setTimeout(() => location.reload(), REFRESH_MS);
  };
  events.addEventListener("job", ({ data }) => {
    const { state, ended_at } = JSON.parse(data);
    if (ended_at) {
      events.close();
      location.reload();
    } else if (state !== job.dataset.state) {
      job.dataset.state = document.querySelector(".heading .badge").textContent = state;
      document.querySelector(".heading .badge").className = `badge ${state}`;
      job.querySelector("[role=status]").textContent = state === "queued" ? "Waiting for a worker…" : "Starting…";
    }
  });
  events.addEventListener("progress", ({ data }) => {
    const { pass, position, total, detail } = JSON.parse(data);
    job.querySelector("[role=status]").textContent = `Running ${pass}, step ${position + 1} of ${total}${detail ? `: ${detail}` : ""}…`;
    Object.assign(job.querySelector("progress"), { max: total, value: position });
  });
  // A browser has six connections to a host, so tabs in the background give theirs up.
  document.addEventListener("visibilitychange", () => events.close(), { once: true });
}

const isInUse = (part) =>
  part.querySelector(":focus-visible, input:checked, .refusal") ||
  (!getSelection().isCollapsed && part.contains(getSelection().anchorNode));

async function refresh() {
  const answer = await fetch(location.href).catch(() => null);
  offline.hidden = answer !== null && answer.status < 500;
  if (answer?.status === 401) location.reload();
  if (!answer?.ok) return;
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = fresh.getElementById(part.id);
    if (!replacement) return location.reload();
    if (!isInUse(part) && !part.isEqualNode(replacement)) part.replaceWith(replacement);
  }
}

if (job) {
  document.addEventListener("visibilitychange", () => document.hidden || follow());
  if (!document.hidden) follow();
}
while (document.querySelector("[data-live]")) {
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
  if (!document.hidden) await refresh();
}
