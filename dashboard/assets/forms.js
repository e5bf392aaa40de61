// The forms work without this file. It ticks all boxes at once, and keeps an
// action from being sent twice.
"use strict";

document.getElementById("select-all")?.addEventListener("change", ({ target }) => {
  for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
});

// The page is busy from when an action is sent until its answer takes the page's place.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (document.body.ariaBusy) {
    event.preventDefault();
    return;
  }
  document.body.ariaBusy = "true";
  for (const button of document.querySelectorAll("form[method=post] button")) button.disabled = true;
});

// The reader may stop the wait, or come back to a page that the browser has kept.
function endBusy() {
  document.body.ariaBusy = null;
  for (const button of document.querySelectorAll("button:disabled")) button.disabled = false;
}
addEventListener("pageshow", endBusy);
window.navigation?.addEventListener("navigateerror", endBusy);
