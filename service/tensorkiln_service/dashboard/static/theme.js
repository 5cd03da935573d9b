// This one blocks rendering, so that a chosen theme never flashes the other.
{
  const root = document.documentElement;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  document.addEventListener("click", (event) => {
    if (!event.target.closest("button[data-theme]")) return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    // Whoever switches back follows the system again.
    localStorage.theme = root.dataset.theme === system ? "" : root.dataset.theme;
  });
}
