// The pass viewer: it suggests nodes, scrolls to what was asked for, and loads later lines as they come near.

const listing = document.querySelector(".listing");
const wrap = document.querySelector("[data-wrap]");

wrap.checked = localStorage.wrap === "yes";
wrap.onchange = () => (localStorage.wrap = wrap.checked ? "yes" : "");

const node = document.querySelector("[name=node]");
if (node) {
  const origins = JSON.parse(node.list.dataset.origins);
  // Thousands of options would slow the page, so the list holds only the first that match.
  const suggest = () => {
    const typed = node.value.toLowerCase();
    const matching = origins.filter(([name, op]) => `${name} ${op}`.toLowerCase().includes(typed));
    node.list.replaceChildren(...matching.slice(0, 200).map(([name, op]) => new Option(op, name)));
  };
  node.addEventListener("focus", suggest);
  node.addEventListener("input", ({ inputType }) => {
    const wasPicked = !inputType || inputType === "insertReplacementText";
    if (wasPicked && (!node.value || origins.some(([name]) => name === node.value))) node.form.requestSubmit();
    else suggest();
  });
}

const steps = document.querySelector(".steps");
const current = steps.querySelector("[aria-current]");
steps.scrollTo(current.offsetLeft - steps.clientWidth / 2, current.offsetTop - steps.offsetTop - steps.clientHeight / 2);

if (listing) {
  const wanted = listing.querySelector(".linked") ?? listing.querySelector(".traced");
  if (wanted) listing.scrollTop = wanted.offsetTop - listing.clientHeight / 4;

  const observer = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && loadLater(target)),
    { root: listing, rootMargin: "800px" },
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
