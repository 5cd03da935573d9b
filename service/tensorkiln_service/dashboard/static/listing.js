// The pass viewer: it scrolls to what was asked for, and loads later lines as they come near.

const listing = document.querySelector(".listing");
const wrap = document.querySelector("[data-wrap]");

wrap.checked = localStorage.wrap === "yes";
wrap.onchange = () => (localStorage.wrap = wrap.checked ? "yes" : "");

const nodes = new Set([...document.querySelectorAll("#nodes option")].map((option) => option.value));
document.querySelector("[name=node]")?.addEventListener("input", ({ inputType, target }) => {
  const wasPicked = !inputType || inputType === "insertReplacementText";
  if (wasPicked && (nodes.has(target.value) || !target.value)) target.form.requestSubmit();
});

const steps = document.querySelector(".steps");
const current = steps.querySelector("[aria-current]");
steps.scrollTo(current.offsetLeft - steps.clientWidth / 2, current.offsetTop - steps.offsetTop - steps.clientHeight / 2);

if (listing) {
  const wanted = listing.querySelector(".linked") ?? listing.querySelector(".traced");
  if (wanted) listing.scrollTop = wanted.offsetTop - listing.clientHeight / 4;

  const observer = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && loadLater(target)),
    { root: listing, rootMargin: "1500px" },
  );
  const watch = () => listing.querySelectorAll("[data-later]").forEach((row) => observer.observe(row));

  // If this fails, the row stays, and its link still works.
  async function loadLater(row) {
    observer.unobserve(row);
    const answer = await fetch(row.querySelector("a").href).catch(() => null);
    if (!answer?.ok) return;
    const later = new DOMParser().parseFromString(await answer.text(), "text/html");
    // The first row there leads back here.
    row.replaceWith(...later.querySelectorAll(".listing tr:not(:first-child)"));
    watch();
  }
  watch();
}
