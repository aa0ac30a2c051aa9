// Shows a cell's examples, and collects corrections. Users' text only ever goes into text nodes and values.
const bar = document.getElementById("corrections");
if (bar) {
  const labels = JSON.parse(bar.dataset.labels);
  const earlier = JSON.parse(bar.dataset.earlier);
  const marked = new Map();
  const menus = [...document.querySelectorAll("select[data-sha256]")];
  const link = bar.querySelector("a");
  let isSaved = true;

  const fill = (menu) => {
    if (menu.length === 1) {
      menu.append(...labels.filter((label) => label !== menu.dataset.label).map((label) => new Option(label, label)));
    }
  };
  // The apostrophe keeps a spreadsheet from running a cell. --corrections removes it.
  const cell = (text) => `"${text.replace(/^'*[=+\-@\t]/, "'$&").replaceAll('"', '""')}"`;
  const update = () => {
    const files = new Set([...marked.values()].map((row) => row.file));
    const kept = earlier.filter((row) => (row.sha256 ? !marked.has(row.sha256) : !files.has(row.file)));
    const rows = [...kept, ...marked.values()].map((row) => [row.file, row.label, row.sha256].map(cell).join(","));
    link.href = "data:text/csv;charset=utf-8," + encodeURIComponent(["\ufefffile,label,sha256", ...rows, ""].join("\n"));
    bar.querySelector("output").textContent = `${marked.size} marked` + (kept.length ? `, ${kept.length} from before` : "");
    bar.hidden = !marked.size;
    isSaved = !marked.size;
  };

  for (const menu of menus) {
    // Filled on first use, as there may be thousands of classes.
    for (const event of ["focus", "pointerdown"]) menu.addEventListener(event, () => fill(menu));
    menu.addEventListener("change", () => {
      const { file, sha256 } = menu.dataset;
      if (menu.value) marked.set(sha256, { file, label: menu.value, sha256 });
      else marked.delete(sha256);
      for (const same of menus.filter((other) => other.dataset.sha256 === sha256)) {
        fill(same);
        same.value = menu.value;
        same.closest("figure").classList.toggle("marked", Boolean(menu.value));
      }
      update();
    });
  }
  link.addEventListener("click", () => (isSaved = true));
  addEventListener("beforeunload", (event) => isSaved || event.preventDefault());

  const buttons = [...document.querySelectorAll("button[aria-controls]")];
  const panelOf = (button) => document.getElementById(button.getAttribute("aria-controls"));
  for (const button of buttons) {
    button.addEventListener("click", () => {
      const opens = panelOf(button).hidden;
      for (const other of buttons) {
        panelOf(other).hidden = !(opens && other === button);
        other.setAttribute("aria-expanded", opens && other === button);
      }
      panelOf(button).scrollIntoView({ block: "nearest" });
    });
  }
}
