// Keeps the dashboard current, without moving anything that the owner is about to click.
"use strict";
{
  const EVERY_MS = 3000;
  const AIMING_MS = 1500;
  const PATIENCE_MS = 15000;
  const TOKEN = "input[name=csrfmiddlewaretoken]";
  const board = document.getElementById("panels");
  const offline = document.getElementById("offline");
  let pressed = false;
  let asking = false;
  let heldUntil = 0;

  const hold = (ms) => (heldUntil = Math.max(heldUntil, performance.now() + ms));
  const isHeld = () => pressed || performance.now() < heldUntil;

  // The token is masked anew in each answer, so it is no sign of a change.
  function content(element) {
    const copy = element.cloneNode(true);
    copy.querySelectorAll(TOKEN).forEach((input) => input.remove());
    return copy.outerHTML;
  }

  // A button is known by its whole form: the next row's has the same label.
  const identity = (control) => control.outerHTML + (control.form ? content(control.form) : "");

  function replace(old, fresh) {
    const selection = getSelection();
    if (content(old) === content(fresh) || (!selection.isCollapsed && selection.containsNode(old, true))) return old;
    const focused = old.contains(document.activeElement) && identity(document.activeElement);
    old.replaceWith(fresh);
    if (focused) {
      [...fresh.querySelectorAll("a, button")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
    }
    return fresh;
  }

  function show(page) {
    const token = page.querySelector(TOKEN).value;
    const panels = [...page.querySelectorAll("section.panel")];
    for (const old of [...board.children]) {
      if (!panels.some((panel) => panel.id === old.id)) old.remove();
    }
    panels.forEach((panel, place) => {
      const old = document.getElementById(panel.id);
      if (old) replace(old, panel);
      else board.insertBefore(panel, board.children[place] ?? null);
    });
    // Signing in again in another tab ends the old token, also that of the form that signs out.
    document.querySelectorAll(TOKEN).forEach((input) => (input.value = token));
  }

  async function refresh() {
    if (asking || document.hidden || isHeld()) return;
    asking = true;
    try {
      const answer = await fetch(board.dataset.url, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (isHeld()) return;
      if (answer.type === "opaqueredirect") return location.reload(); // Signed out elsewhere.
      offline.hidden = answer.ok;
      if (answer.ok) show(page);
    } catch {
      if (!isHeld()) offline.hidden = false;
    } finally {
      asking = false;
    }
  }

  board.addEventListener("pointermove", (event) => (event.movementX || event.movementY) && hold(AIMING_MS));
  addEventListener("pointerdown", (event) => (pressed = event.button === 0));
  for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
    addEventListener(name, () => {
      if (pressed) hold(AIMING_MS);
      pressed = false;
    });
  }
  addEventListener("keydown", () => hold(AIMING_MS));
  addEventListener("submit", () => hold(PATIENCE_MS));
  document.addEventListener("visibilitychange", refresh);
  setInterval(refresh, EVERY_MS);
}
