// What every admin page does: tell the time zone, send the session's key and token, keep the header current, and decorate.
"use strict";
// See auth/sessions.py. It is read anew each time, since another tab may have signed in.
const sessionKey = () => localStorage.getItem("hermesbridge_key") ?? "none";

// Labels the cells of a list, and adds the Copy buttons. It runs again after each refresh.
function decorate() {
  const names = [...document.querySelectorAll("#result_list thead .text")].map((head) => head.textContent.trim());
  document.querySelectorAll("#result_list tbody :is(td, th)").forEach((cell) => (cell.dataset.label = names[cell.cellIndex] ?? ""));

  // Advice sets both names and commands as code. A command has several words.
  const advised = [...document.querySelectorAll(":is(.finding, .messagelist, .caution, .need-text, #panel-hermes) code")];
  for (const source of [...document.querySelectorAll("[data-copy]"), ...advised.filter((code) => code.textContent.includes(" "))]) {
    if (source.nextElementSibling?.matches(".copy")) continue;
    const button = Object.assign(document.createElement("button"), { type: "button", className: "copy", ariaLabel: "Copy" });
    button.dataset.atOnce = "";
    button.addEventListener("click", async () => {
      try {
        await navigator.clipboard.writeText(source.textContent);
        button.ariaLabel = "Copied";
      } catch {
        getSelection().selectAllChildren(source);
        button.ariaLabel = "Selected";
      }
      setTimeout(() => (button.ariaLabel = "Copy"), 2000);
    });
    source.after(button);
  }
}

{
  const EVERY_MS = 5000;
  const countUrl = document.currentScript.dataset.waiting;
  const title = document.title;
  const visit = crypto.getRandomValues(new Uint32Array(4)).join("-"); // See dashboard/repeats.py.

  document.cookie = `hermesbridge_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin/; max-age=31536000; samesite=lax`;

  // Only a form that is posted has a token. Signing in in another tab ends the one that this page came with.
  addEventListener("formdata", (event) => {
    if (!event.formData.has("csrfmiddlewaretoken")) return;
    const token = document.cookie.match(/(?:^|; )hermesbridge_csrf=(\w+)/)?.[1];
    if (token) event.formData.set("csrfmiddlewaretoken", token);
    event.formData.set("_session_key", sessionKey());
    event.formData.set("_visit", visit);
  }, true);

  // Django's own widgets ask through jQuery.
  addEventListener("DOMContentLoaded", () => {
    window.django?.jQuery?.ajaxPrefilter((_options, _given, request) => {
      request.setRequestHeader("X-Session-Key", sessionKey());
    });
  });

  // It goes on in a hidden tab, whose title is all that the owner sees of it.
  async function count() {
    const options = { redirect: "error", headers: { "X-Session-Key": sessionKey() }, signal: AbortSignal.timeout(EVERY_MS) };
    const { waiting, switches = {} } = await fetch(countUrl, options).then((answer) => answer.json()).catch(() => ({}));
    document.title = waiting ? `(${waiting}) ${title}` : title;
    const entry = document.querySelector('#menu a[href$="/approval/"]');
    if (waiting) entry?.setAttribute("data-count", waiting);
    else entry?.removeAttribute("data-count");
    for (const [key, isOn] of Object.entries(switches)) document.getElementById("switches")?.classList.toggle(key, isOn);
  }

  // A question answers a POST. Back to it would make the browser offer to send the form again.
  addEventListener("DOMContentLoaded", () => {
    const question = document.querySelector(".opens-more");
    if (question) history.replaceState(null, "", question.elements.next.value);
  });

  addEventListener("DOMContentLoaded", decorate);

  if (countUrl) {
    count();
    setInterval(count, EVERY_MS);
  }
}
