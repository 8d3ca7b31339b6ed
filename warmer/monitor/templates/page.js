// Replaces the page's content each second. The server has escaped it.
(() => {
  const content = document.getElementById("snapshot");
  const notice = document.getElementById("outdated");
  // From the origin alone, because fetch refuses an address that holds a login.
  const address = location.origin + content.dataset.source;

  function show(html) {
    const selection = getSelection();
    if (!selection.isCollapsed && content.contains(selection.anchorNode)) {
      return "Updates wait while text is selected.";
    }
    const scrolled = content.querySelector(".w-scroll")?.scrollLeft ?? 0;
    content.innerHTML = html;
    content.querySelector(".w-scroll")?.scrollTo(scrolled, 0);
    return "";
  }

  async function update() {
    let trouble = "";
    try {
      const reply = await fetch(address, { redirect: "error", signal: AbortSignal.timeout(15000) });
      if (!reply.ok) throw new Error(reply.statusText);
      trouble = show(await reply.text());
      content.classList.remove("w-outdated");
    } catch {
      trouble = "Flower does not answer, so these figures are out of date.";
      content.classList.add("w-outdated");
    }
    notice.textContent = trouble;
  }

  async function tick() {
    if (!document.hidden) await update();
    setTimeout(tick, 1000);
  }

  setTimeout(tick, 1000);
})();
