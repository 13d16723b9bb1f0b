// Small conveniences. Every page also works without them.

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // Browsers offer the clipboard only over HTTPS and on loopback.
  if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
});

// The link that `npuq up` prints holds its token in the fragment, which browsers do not send.
function signInFromLink() {
  const field = document.querySelector("#sign-in [name=token]");
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!field) return;
  if (token) {
    history.replaceState(null, "", location.pathname + location.search);
    field.value = token;
    field.form.submit();
  } else if (location.hash && !field.form.elements.next.value.includes("#")) {
    field.form.elements.next.value += location.hash; // a link to a line of a job's source
  }
}

addEventListener("hashchange", signInFromLink);
signInFromLink();

// Ticks go into the address, so that they outlast a reload, and a job that new ones push off the page.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("[name=job][form=filters]")) return;
  const url = new URL(location);
  if (url.searchParams.get("go") === "compare") url.searchParams.set("cursor", url.searchParams.get("here") ?? "");
  url.searchParams.delete("go");
  url.searchParams.delete("job");
  for (const id of new FormData(target.form).getAll("job")) url.searchParams.append("job", id);
  history.replaceState(null, "", url);
});

// After Back, a form may be sent again on purpose.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const field of document.querySelectorAll("[name=once]")) field.value += "+";
});
