// Chooses the page by the address's fragment, and keeps it fresh.
import { h, put } from "./dom.js";
import { Refusal, get, signIn, signOut, signedIn } from "./api.js";
import { capital, empty, tabs } from "./parts.js";
import { appsPage } from "./apps.js";
import { appPage } from "./app.js";
import { nodesPage, registryPage, routesPage } from "./platform.js";

const refreshMs = 3000;
const sections = {
  apps: { page: (view, name, ...rest) => (name ? appPage(view, name, ...rest) : appsPage(view)) },
  nodes: { page: nodesPage, operatorOnly: true },
  routes: { page: routesPage },
  registry: { page: registryPage, operatorOnly: true },
};
const byID = (id) => document.getElementById(id);

// View is one visit to a page. Everything that it started ends when it is left.
class View {
  #leaving = new AbortController();
  #troubles = new Map();
  signal = this.#leaving.signal;

  leave() {
    this.#leaving.abort();
    byID("trouble").hidden = true;
  }

  show(title, ...content) {
    document.title = `${title} · dea`;
    put(byID("page"), content);
  }

  get(route) {
    return get(route, this.signal);
  }

  // keep repeats work while the page can be seen.
  async keep(work) {
    while (!this.signal.aborted) {
      await this.#attempt(work);
      await new Promise((resolve) => setTimeout(resolve, refreshMs));
      if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }

  // once repeats work until it succeeds.
  once(work) {
    let done = false;
    this.keep(async () => {
      if (!done) await work();
      done = true;
    });
  }

  // recovered is for work that never returns, to say that it is going well again.
  async #attempt(work) {
    const recovered = () => this.#report(work, null);
    try {
      await work(recovered);
      recovered();
    } catch (error) {
      if (this.signal.aborted) return;
      if (error.status === 401) return leaveSession("Your session has ended.");
      if (error.status >= 400 && error.status < 500) return this.refuse(error);
      const cause = error instanceof Refusal ? capital(error.message) : "The platform does not answer";
      this.#report(work, `${cause}. What is shown may be out of date; trying again.`);
    }
  }

  #report(work, text) {
    if (this.signal.aborted) return;
    if (text) this.#troubles.set(work, text);
    else this.#troubles.delete(work);
    byID("trouble").textContent = [...this.#troubles.values()][0] ?? "";
    byID("trouble").hidden = this.#troubles.size === 0;
  }

  refuse({ status, message }) {
    this.leave();
    const title = status === 404 ? "Not found" : "Not allowed";
    this.show(title, empty(title, [capital(message), ". ", h("a", { href: "#/" }, "Back to the apps")]));
  }
}

let view = new View(), caller = null;

function nextView() {
  view.leave();
  return (view = new View());
}

function leaveSession(note) {
  signOut();
  caller = null;
  put(byID("sections"));
  put(byID("account"));
  const token = h("input", { type: "password", id: "token", required: true, autocomplete: "off", pattern: "\\s*[ -~]+\\s*" });
  const problem = h("p.problem", { role: "alert" }, note);
  const submit = (event) => {
    event.preventDefault();
    signIn(token.value.trim()).then(route, (error) => put(problem, signInProblem(error, "The platform does not accept this token.")));
  };
  nextView().show("Sign in", h("form.card.sign-in", { submit },
    h("h1", "Sign in"),
    h("p.muted", "Run ", h("code", "dea dashboard"), " for a link that signs you in, or paste a token."),
    h("label", { for: "token" }, "Token"), token, problem, h("button.primary", "Sign in")));
  token.focus();
}

function signInProblem(error, refused) {
  if (error.status === 401) return refused;
  return error instanceof Refusal ? capital(error.message) : "The platform does not answer.";
}

async function route() {
  const ticket = location.hash.match(/^#ticket=(.*)/)?.[1];
  if (ticket) {
    history.replaceState(null, "", "#/");
    try {
      await signIn(ticket);
      caller = null;
    } catch (error) {
      if (!signedIn()) return leaveSession(signInProblem(error, "That link has been used, or has expired."));
    }
  }
  if (!signedIn()) return leaveSession();
  const visit = nextView();
  visit.once(async () => {
    caller ??= await visit.get("/caller");
    openPage(visit);
  });
}

function openPage(visit) {
  const [place, query] = location.hash.slice(2).split("?");
  const [first, ...rest] = place.split("/"), name = first || "apps";
  const allowed = Object.keys(sections).filter((key) => !sections[key].operatorOnly || caller.apps.length === 0);
  put(byID("sections"), tabs(allowed.map((key) => [capital(key), `#/${key}`]), capital(name)));
  put(byID("account"), h("span.muted", caller.name), h("button", { click: () => leaveSession() }, "Sign out"));
  visit.query = new URLSearchParams(query);
  if (Object.hasOwn(sections, name)) sections[name].page(visit, ...rest);
  else visit.refuse({ status: 404, message: "there is no such page" });
}

addEventListener("hashchange", route);
addEventListener("storage", () => { // another tab has signed in or out
  caller = null;
  route();
});
route();
