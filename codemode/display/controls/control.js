// Draws the cards that control.py sends, and reports presses. Text only ever goes into text nodes.

// A card may appear just under the pointer, or take the place of one that was double-clicked.
const ARMING_MS = 400;
// How long a waiting card may be in no output before it is shown over the page.
const UNSEEN_MS = 1500;

let lastId = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className.split(" ").map((name) => `codemode-${name}`).join(" ");
  // Or JupyterLab would take Enter, Space and letters for its own commands. Its shortcuts match the very element
  // that has the focus, so marking an ancestor is not enough.
  made.dataset.lmSuppressShortcuts = "true";
  made.append(...children.filter(Boolean));
  return made;
}

function scrollable(content, label) {
  const box = element("div", "scroll", content);
  box.setAttribute("role", "group");
  box.setAttribute("aria-label", label);
  return box;
}

const PARTS = {
  Text: ({ text, tone }) => element("div", `text ${tone}`, text),
  Code: ({ text, tone }) => scrollable(element("pre", `code ${tone}`, text), "Text"),
  Link: ({ url }) => {
    // It shows its own address, so that a server cannot dress one up as another.
    if (!/^https?:\/\/\S+$/i.test(url)) return element("div", "link", url);
    const link = Object.assign(element("a", "", url), { href: url, target: "_blank", rel: "noopener noreferrer" });
    return element("div", "link", link);
  },
  Table: ({ headings, rows }) => {
    const named = headings.length === 0;
    const line = (cells, tag) => element("tr", "", ...cells.map((cell, at) => element(tag(at), "", cell)));
    const head = !named && element("thead", "", line(headings, () => "th"));
    const body = element("tbody", "");
    for (const row of rows) body.append(line(row, (at) => (named && at === 0 ? "th" : "td")));
    return scrollable(element("table", named ? "table named" : "table", head, body), "Table");
  },
};

// Returns the field's element, and a function that reads its entry.
function drawField(field) {
  const id = `codemode-field-${Math.random().toString(36).slice(2)}-${++lastId}`;
  const input = (type, more) => Object.assign(element("input"), { type, ...more });
  const hint = field.hint && Object.assign(element("div", "hint", field.hint), { id: `${id}-hint` });
  const optional = !field.required && element("span", "muted", " (optional)");
  if (field.kind === "switch") {
    const box = input("checkbox", { checked: field.default === true });
    return [element("div", "field", element("label", "option", box, field.label), hint), () => box.checked];
  }
  if (field.kind === "choices") {
    const boxes = field.options.map((_, at) => input("checkbox", { checked: [...field.default].includes(at) }));
    const options = boxes.map((box, at) => element("label", "option", box, field.options[at]));
    const group = element("fieldset", "field", element("legend", "label", field.label, optional), ...options, hint);
    return [group, () => boxes.flatMap((box, at) => (box.checked ? [at] : []))];
  }
  let control = input("text", { value: field.default, autocomplete: "off", spellcheck: false });
  let read = () => control.value;
  if (field.kind === "choice") {
    const options = field.options.map((text, at) => new Option(text, at, false, [...field.default].includes(at)));
    control = element("select", "", field.default.length === 0 && new Option("Choose…", ""), ...options);
    read = () => (control.value === "" ? [] : [Number(control.value)]);
  }
  control.id = id;
  control.setAttribute("aria-required", field.required);
  if (hint) control.setAttribute("aria-describedby", hint.id);
  const label = Object.assign(element("label", "label", field.label, optional), { htmlFor: id });
  return [element("div", "field", label, control, hint), read];
}

class CardView {
  constructor(card, send) {
    this.json = JSON.stringify(card);
    this.parts = card.parts;
    const fields = card.fields.map(drawField);
    const press = (button) => {
      const values = Object.fromEntries(card.fields.map((field, at) => [field.name, fields[at][1]()]));
      this.setBusy(true);
      send({ type: "press", card: card.id, button: button.label, values });
    };
    this.buttons = card.buttons.map((button) => {
      const made = Object.assign(element("button", `button ${button.role}`, button.label), { type: "button" });
      made.addEventListener("click", () => press(button));
      return made;
    });
    this.problem = element("div", "problem");
    this.problem.setAttribute("role", "alert");

    const folds = card.shape === "folded" || card.shape === "unfolded";
    const badge = card.badge && element("span", `badge ${card.badge.tone}`, card.badge.text);
    const buttons = this.buttons.length > 0 && element("div", "buttons", ...this.buttons);
    const inHead = card.shape === "row" && fields.length === 0;
    const head = card.title && element(folds ? "summary" : "div", "head", element("span", "title", card.title), badge, inHead && buttons);
    const body = [...card.parts.map((part) => PARTS[part.is](part)), ...fields.map(([drawn]) => drawn)];
    this.root = element(folds ? "details" : "div", `card ${card.shape}`, head, ...body, this.problem, !inHead && buttons);
    this.root.open = card.shape === "unfolded";
    this.root.tabIndex = -1;
    this.root.setAttribute("role", "group");
    this.root.setAttribute("aria-label", card.title);

    const submit = this.buttons[card.buttons.findIndex((button) => button.role === "submit")];
    this.root.addEventListener("keydown", (event) => {
      const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (isEnter && event.target.matches("input")) submit?.click();
    });
    if (card.shape === "waiting" && !submit) {
      this.setBusy(true);
      setTimeout(() => this.setBusy(false), ARMING_MS);
    }
    // A form starts in its first field. Anything else starts on the card, where no key allows anything.
    this.start = (submit && this.root.querySelector("input, select")) || this.root;
  }

  setBusy(busy) {
    if (busy && this.buttons.includes(document.activeElement)) this.root.focus({ preventScroll: true });
    for (const button of this.buttons) button.disabled = busy;
  }

  pressed(problem) {
    this.setBusy(false);
    const isShownAlready = this.parts.some((part) => part.text === problem);
    this.problem.textContent = isShownAlready ? "" : problem;
  }
}

class View {
  constructor(send, className) {
    this.send = send;
    this.root = element("div", className);
    this.root.classList.add("tex2jax_ignore", "mathjax_ignore");
    this.cards = new Map();
    this.headings = new Map();
  }

  draw(sections) {
    const before = this.cards;
    const hadFocus = this.root.contains(document.activeElement);
    const wanted = [];
    this.cards = new Map();
    for (const { title, cards } of sections) {
      if (title && !this.headings.has(title)) this.headings.set(title, element("div", "heading", title));
      if (title) wanted.push(this.headings.get(title));
      for (const card of cards) {
        const known = before.get(card.id);
        const view = known?.json === JSON.stringify(card) ? known : new CardView(card, this.send);
        this.cards.set(card.id, view);
        wanted.push(view.root);
      }
    }
    // Those that stay are not moved, which would cost them the focus.
    for (const child of [...this.root.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, at) => this.root.children[at] === child || this.root.insertBefore(child, this.root.children[at]));
    this.root.inert = false;
    if (hadFocus && !this.root.contains(document.activeElement)) this.first()?.root.focus({ preventScroll: true });
  }

  first() {
    return this.cards.values().next().value;
  }

  // As input() does, but never from somebody who is typing.
  takeFocus() {
    const active = document.activeElement;
    const isTyping = active?.isContentEditable ? active.textContent.trim() !== "" : active?.matches("input, textarea");
    if (!isTyping && this.root.isConnected) this.first()?.start.focus();
  }
}

function waitingIn(sections) {
  const cards = sections.flatMap((section) => section.cards.filter((card) => card.shape === "waiting"));
  return cards.length > 0 ? [{ title: "", cards }] : [];
}

export default () => {
  const views = new Set();
  let sections = null;
  let floating = null;
  let watching = null;
  let send;

  // A reload loses an output that was not saved, while the kernel goes on waiting.
  function floatIfUnseen() {
    const waiting = waitingIn(sections ?? []);
    const isSeen = [...views].some((view) => view.root.isConnected);
    if (waiting.length > 0 && !isSeen) {
      floating ??= new View(send, "control floating");
      if (!floating.root.isConnected) document.body.append(floating.root);
      floating.draw(waiting);
    } else {
      floating?.root.remove();
      floating = null;
    }
    clearTimeout(watching);
    watching = waiting.length > 0 ? setTimeout(floatIfUnseen, UNSEEN_MS) : null;
  }

  function draw(view) {
    const isFirst = view.cards.size === 0;
    view.draw(sections);
    const onlyWaits = sections.length === 1 && sections[0].cards[0]?.shape === "waiting";
    if (isFirst && onlyWaits) setTimeout(() => view.takeFocus());
  }

  function receive(message) {
    if (message.type === "pressed") {
      for (const view of [...views, floating]) view?.cards.get(message.card)?.pressed(message.problem);
      return;
    }
    sections = message.sections;
    views.forEach(draw);
    if (floating) floatIfUnseen();
    else watching ??= setTimeout(floatIfUnseen, UNSEEN_MS);
  }

  // Its kernel has restarted, or its connection has come or gone. If the kernel is still there, it answers.
  function doubt() {
    sections = null;
    floatIfUnseen();
    for (const view of views) view.root.inert = true;
    send({ type: "sync" });
  }

  return {
    initialize({ model }) {
      send = (message) => {
        try {
          model.send(message);
        } catch (error) {
          console.warn("codemode: the kernel is out of reach", error);
        }
      };
      model.on("msg:custom", receive);
      model.on("comm_live_update", doubt);
      send({ type: "sync" });
      return () => {
        sections = null;
        floatIfUnseen();
      };
    },
    render({ el }) {
      const view = new View(send, "control");
      views.add(view);
      el.append(view.root);
      if (sections) draw(view);
      else view.root.append(element("div", "text muted", "Waiting for the kernel…"));
      return () => views.delete(view);
    },
  };
};
