// Keeps the page current by fetching it again. The server makes all markup, so
// users' text is escaped in one place.
"use strict";

const INTERVAL = 1000;
const TYPING_PAUSE = 200;
const PATIENCE = 8000;

const main = document.querySelector("main");
const search = document.getElementById("search");
const offline = document.getElementById("offline");

let timer;
let turn = 0; // a reply from an earlier turn is out of date

function schedule(delay) {
  turn++;
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  if (document.hidden) return; // so that the server can stop scanning
  const mine = turn;
  const fresh = await load();
  if (mine !== turn) return;
  offline.hidden = fresh !== null;
  if (fresh) patch(main, fresh);
  schedule(INTERVAL);
}

async function load() {
  try {
    // Not location.href, which fetch refuses if it carries a user name.
    const url = location.origin + location.pathname + location.search;
    const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE) });
    const parsed = document.createElement("template");
    parsed.innerHTML = await reply.text();
    return parsed.content.querySelector("main[data-live]");
  } catch {
    return null;
  }
}

// patch changes only what differs, which keeps focus, selection and scrolling.
// A link is replaced rather than changed, so a click never lands on another lock.
function patch(node, fresh) {
  const children = [...fresh.childNodes];
  while (node.childNodes.length > children.length) node.lastChild.remove();
  children.forEach((child, i) => {
    const old = node.childNodes[i];
    if (!old) node.append(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) patch(old, child);
    else old.replaceWith(child);
  });
}

if ("live" in main.dataset) {
  schedule(INTERVAL);
  document.addEventListener("visibilitychange", () => schedule(0));
  if (!new URLSearchParams(location.search).has("lock")) {
    search.addEventListener("input", () => {
      history.replaceState(null, "", "?" + new URLSearchParams({ q: search.value }));
      schedule(TYPING_PAUSE);
    });
  }
}
