// Keeps a live page fresh. Everything else works without this script.

const CONTROLS = "a[href], button, summary, input, select, textarea";

function isInUse(main) {
  const typing = document.activeElement.matches("input, select, textarea");
  return typing || main.querySelector("details[open]") || !getSelection().isCollapsed;
}

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  if (!document.hidden && !isInUse(main)) {
    const response = await fetch(location.origin + location.pathname + location.search).catch(() => null);
    const text = await response?.text().catch(() => null);
    const answered = Boolean(text) && response.status < 500;
    document.getElementById("stale").hidden = answered;
    if (answered && !isInUse(main)) replace(main, new DOMParser().parseFromString(text, "text/html"));
  }
  setTimeout(refresh, 1000);
}

function replace(main, fresh) {
  const next = fresh.querySelector("main");
  if (!next || next.isEqualNode(main)) return;
  // The focus goes back only to the same control, so that Enter never presses another.
  const identity = (control) => control.getAttribute("href") ?? control.textContent;
  const focused = main.contains(document.activeElement) && document.activeElement;
  const alike = (root) => [...root.querySelectorAll(CONTROLS)].filter((c) => identity(c) === identity(focused));
  const index = focused && alike(main).indexOf(focused);
  main.replaceWith(next);
  document.title = fresh.title;
  if (focused) alike(next)[index]?.focus({ preventScroll: true });
}

setTimeout(refresh, 1000);
