// Keeps the Caches page up to date, and gives it its filter and each cache's details.

const page = document.getElementById("snapshot");
const notice = document.getElementById("outdated");
const rows = () => [...page.querySelectorAll("#caches > details")];
const UNANSWERED = "Flower does not answer, so these figures are out of date.";
const STAYS_FIRST = 60_000; // so that a cache whose trouble comes and goes does not jump about
const troubledAt = new Map();
let filter = "";
let shownHtml = "";

async function ask(path, options = {}) {
  // From the origin alone, because fetch refuses an address that holds a login.
  const address = `${location.origin}${page.dataset.source}/${path}`;
  const reply = await fetch(address, { redirect: "error", signal: AbortSignal.timeout(15_000), ...options });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

// Trouble goes first, but no row moves while somebody is pointing at the list or working in it.
function arrange(list) {
  const incoming = [...list.children];
  const shown = document.getElementById("caches");
  for (const row of incoming) if (row.dataset.tone === "bad") troubledAt.set(row.id, Date.now());
  const places = new Map(shown && inUse(shown) ? rows().map((row, place) => [row.id, place]) : []);
  const rank = (row) => places.get(row.id) ?? (Date.now() - (troubledAt.get(row.id) ?? 0) < STAYS_FIRST ? -2 : -1);
  list.replaceChildren(...incoming.sort((a, b) => rank(a) - rank(b) || (a.id < b.id ? -1 : 1)));
}

function applyFilter() {
  const input = document.getElementById("filter");
  if (!input) return;
  if (input.value !== filter) input.value = filter; // the list was away with Redis
  const words = filter.toLowerCase().split(/\s+/);
  const all = rows();
  for (const row of all) {
    const matches = words.every((word) => row.dataset.words.toLowerCase().includes(word));
    row.hidden = !matches && !row.contains(document.activeElement);
  }
  const count = all.filter((row) => !row.hidden).length;
  const text = `${count < all.length ? `${count} of ` : ""}${all.length} cache${all.length === 1 ? "" : "s"}`;
  const shown = document.getElementById("shown");
  if (shown.textContent !== text) shown.textContent = text;
}

function show(html) {
  if (html === shownHtml) return;
  const next = parse((shownHtml = html));
  const list = next.getElementById("caches");
  if (list) arrange(list);
  morph(page, next);
  applyFilter();
}

async function update() {
  let trouble = "";
  try {
    show(await ask("content"));
  } catch {
    trouble = UNANSWERED;
    shownHtml = "";
    Object.assign(document.getElementById("verdict"), { className: "w-label w-large warn", textContent: "Out of date" });
  }
  page.classList.toggle("w-outdated", Boolean(trouble));
  if (notice.textContent !== trouble) notice.textContent = trouble;
  document.title = `Caches · ${document.getElementById("verdict").textContent} · Flower`;
}

async function updateDetails(row) {
  const details = row.querySelector(".w-details");
  const html = await ask(`details/${encodeURIComponent(row.dataset.name)}`).catch(() => null);
  if (html !== null) morph(details, parse(html));
  else if (!details.childElementCount) details.textContent = "Flower does not answer.";
}

// In a body, because addresses are logged and a key may be personal data.
async function explain(row, question) {
  const output = row.querySelector("output");
  const request = { method: "POST", headers: { "X-XSRFToken": page.dataset.token }, body: JSON.stringify(question) };
  try {
    output.replaceChildren(parse(await ask(`explain/${encodeURIComponent(row.dataset.name)}`, request)));
  } catch {
    output.textContent = "Flower does not answer.";
  }
  output.scrollIntoView({ block: "nearest" });
}

function reveal(hash) {
  const row = rows().find((each) => hash === `#cache-${encodeURIComponent(each.dataset.name)}`);
  if (!row) return;
  if (row.hidden) filter = "";
  applyFilter();
  row.open = true;
  row.querySelector("summary").focus({ preventScroll: true });
  row.scrollIntoView();
}

function repeat(pause, step) {
  setTimeout(async () => {
    if (!document.hidden) await step();
    repeat(pause, step);
  }, pause);
}

page.addEventListener("toggle", ({ target }) => target.open && updateDetails(target), true);
page.addEventListener("input", ({ target }) => {
  if (target.id !== "filter") return;
  filter = target.value;
  applyFilter();
});
page.addEventListener("submit", (event) => {
  event.preventDefault();
  explain(event.target.closest("details"), { key: event.target.querySelector("input").value });
});
page.addEventListener("click", (event) => {
  const key = event.target.closest(".w-tops button");
  if (key) explain(key.closest("details"), { key: key.value, listed: true });
  const link = event.target.closest(".w-affected a");
  if (link) {
    event.preventDefault();
    history.replaceState(null, "", link.hash);
    reveal(link.hash);
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  document.getElementById("filter")?.focus();
});

// At `/`, Flower's script would set about its table of workers.
history.replaceState(null, "", page.dataset.source + location.hash);
show(page.innerHTML);
reveal(location.hash);
repeat(1000, update);
repeat(3000, async () => {
  for (const row of rows()) if (row.open && !row.hidden) await updateDetails(row);
});
