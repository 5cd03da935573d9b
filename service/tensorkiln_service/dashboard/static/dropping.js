// Files and folders dropped anywhere on the page become the form's files, named by their paths. Those dropped on the field
// of calibration data become its files.

const zone = document.querySelector("[data-drop]");
const input = zone.querySelector("input");
const chosen = document.querySelector("[data-chosen]");
const holdsFiles = (event) => event.dataTransfer.types.includes("Files");

async function* filesUnder(entry) {
  if (entry.name.startsWith(".")) return;
  if (entry.isFile) {
    const file = await new Promise((give, fail) => entry.file(give, fail));
    yield new File([file], entry.fullPath.slice(1));
    return;
  }
  const reader = entry.createReader();
  const readSome = () => new Promise((give, fail) => reader.readEntries(give, fail));
  for (let entries; (entries = await readSome()).length; ) {
    for (const inner of entries) yield* filesUnder(inner);
  }
}

function showChosen() {
  const names = [...input.files].map((file) => file.name);
  const more = names.length > 4 ? ` and ${names.length - 4} more` : "";
  chosen.hidden = !names.length;
  chosen.firstElementChild.textContent = names.slice(0, 4).join(", ") + more;
}

document.addEventListener("dragover", (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  zone.classList.add("over");
});
document.addEventListener("dragleave", () => zone.classList.remove("over"));
document.addEventListener("drop", async (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  zone.classList.remove("over");
  const receiver = event.target.closest?.("[data-samples]")?.querySelector("input") ?? input;
  // The items are gone after the first await. One that is not from the disk has no entry.
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  const files = new DataTransfer();
  for (const each of dropped) {
    for await (const file of each instanceof File ? [each] : filesUnder(each)) files.items.add(file);
  }
  receiver.files = files.files;
  showChosen();
});
input.addEventListener("change", showChosen);
chosen.querySelector("button").addEventListener("click", () => {
  input.value = "";
  showChosen();
});
showChosen();
