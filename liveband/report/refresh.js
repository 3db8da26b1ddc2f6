// Renews the page in place. A reload would shut the reader's folds and wipe a half-typed search.
const byId = (id, root = document) => root.getElementById(id);

// Folds come and go as an experiment moves on, so each is known by the heading before it.
function folds() {
  const found = new Map();
  let heading = "";
  for (const element of document.querySelectorAll("h2, h3, details")) {
    if (element.tagName !== "DETAILS") heading = element.textContent;
    else found.set(element.matches(".fold") ? element.firstChild.textContent : `in ${heading}`, element);
  }
  return found;
}

function replaceWith(fresh) {
  const focusable = () => [...document.querySelectorAll("a, summary")];
  const wasOpen = [...folds()].filter(([, fold]) => fold.open).map(([name]) => name);
  const focused = document.activeElement, top = scrollY;
  const label = focusable().includes(focused) ? focused.textContent : null;
  for (const id of ["heading", "content"]) byId(id).replaceWith(byId(id, fresh));
  for (const [name, fold] of folds()) fold.open = wasOpen.includes(name);
  focusable().find((element) => element.textContent === label)?.focus({ preventScroll: true });
  scrollTo(scrollX, top);
}

async function refresh() {
  // Nobody reads a hidden tab, and new text would undo a selection.
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href);
      if (response.status >= 500) throw new Error(response.statusText);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!byId("content", fresh)) throw new Error("This is not the dashboard's page");
      replaceWith(fresh);
      byId("offline").hidden = true;
    } catch {
      byId("offline").hidden = false;
    }
  }
  schedule();
}

function schedule() {
  const seconds = byId("content").dataset.refresh;
  if (seconds) setTimeout(refresh, 1000 * seconds);
}
schedule();
