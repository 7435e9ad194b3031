// The browser's half of keyboard.py. A key acts on the card that is on screen, and never waits for the server.

const PREFETCH_AHEAD = 60;
const PREFETCH_BEHIND = 5;
const MAX_BATCH_SIZE = 16;
const SLOT_DELAY_MS = 150;
const RETRY_DELAY_MS = 1000;
const MAX_OPTION_COUNT = 50;
const NUMBER_PATTERN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/;

export default function (component) {
  const { data, parentElement } = component;
  const report = createClickReporter(component);
  if (window.traindeckOutbox?.url !== data.url) window.traindeckOutbox = new Outbox(data.url);
  if (parentElement.view?.outbox !== window.traindeckOutbox) {
    parentElement.view?.close();
    parentElement.view = new Viewer(parentElement, window.traindeckOutbox, data.page);
  }
  const viewer = parentElement.view;
  viewer.report = report;
  // While moves are unhandled, data.position is only an echo of an earlier one.
  if (!parentElement.clicks.length) viewer.follow(data.queue, data.position);
  return () => viewer.close();
}

class RequestError extends Error {}

// Throws RequestError if the server refuses, and TypeError if it cannot be reached.
async function postMessage(url, message, options = {}) {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(message), ...options });
  if (!response.ok) throw new RequestError(await response.text());
  return response.json();
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Sends verdicts in order until the server has confirmed each. It outlives the viewer, as the undo history does.
class Outbox {
  pending = [];
  histories = {};
  errors = [];
  confirmation = "";
  sequence = Date.now();
  viewer = null;

  constructor(url) {
    this.url = url;
    addEventListener("pagehide", () => this.pending.length && this.#post(this.pending, { keepalive: true }).catch(() => {}));
    addEventListener("beforeunload", (event) => this.unreachable && event.preventDefault());
  }

  // `entry` has the queue, position and card, a label, and either an action or the sequence that it undoes.
  add(entry) {
    entry.sequence = ++this.sequence;
    this.pending.push(entry);
    if (this.pending.length === 1) this.#flush();
  }

  #post(entries, options) {
    const verdicts = entries.map(({ sequence, queue, position, card, action, undoes }) => (
      { sequence, queue_id: queue.id, position, example_id: card.example_id, action, undoes }
    ));
    return postMessage(this.url, { verdicts }, options);
  }

  async #flush() {
    while (this.pending.length) {
      const entries = [...this.pending];
      const replies = await this.#post(entries).catch((error) => (
        error instanceof RequestError ? entries.map(() => ({ error: error.message })) : null
      ));
      this.unreachable = !replies;
      replies?.forEach((reply, index) => this.#confirm(entries[index], reply));
      this.pending.splice(0, replies?.length ?? 0);
      this.notify();
      if (!replies) await sleep(RETRY_DELAY_MS);
    }
    // The page behind a closed viewer was drawn without these verdicts.
    if (!this.viewer) dispatchEvent(new Event("traindeck-refresh"));
  }

  #confirm(entry, reply) {
    entry.failed = Boolean(reply.error);
    this.confirmation = reply.message ?? "";
    if (reply.error) this.errors.push({ name: entry.card.name, message: reply.error });
    else this.viewer?.verdicts.set(entry.card.example_id, reply.verdict_html);
  }

  getErrorText() {
    const groups = Map.groupBy(this.errors, (error) => error.message);
    const lines = [...groups].map(([message, errors]) => `Not saved: ${errors.map((error) => error.name).join(", ")}. ${message}`);
    if (this.unreachable) lines.push(`Not saved yet: ${this.pending.length}. The dashboard does not answer; retrying.`);
    return lines.join("\n");
  }

  // Errors go to the viewer, or to a toast once the viewer has closed.
  notify() {
    this.toast?.remove();
    if (this.viewer) return this.viewer.renderStatus();
    if (!this.getErrorText()) return;
    const dismiss = () => ((this.errors = []), this.toast.remove());
    const button = createElement("button", { className: "td-link", onclick: dismiss }, "Dismiss");
    const notice = createElement("p", { className: "td-notice td-error", role: "alert" }, this.getErrorText(), " ", button);
    this.toast = document.body.appendChild(createElement("div", { className: "td-toast" }, notice));
  }
}

class Viewer {
  queues = new Map(); // by id, each with its `cards` by position
  verdicts = new Map(); // by example id: HTML that is newer than the card's own
  listeners = new AbortController();

  constructor(parentElement, outbox, page) {
    Object.assign(this, { outbox, history: (outbox.histories[page] ??= []) });
    Object.assign(outbox, { viewer: this, confirmation: "" });
    this.toolbar = createElement("div", { className: "td-keys" });
    this.status = createElement("p", { className: "td-receipt", role: "status" });
    this.alert = createElement("p", { className: "td-notice td-error", role: "alert", hidden: true });
    this.body = createElement("div");
    this.root = createElement("div", { className: "td-keyboard" }, this.toolbar, this.status, this.alert, this.body);
    parentElement.replaceChildren(this.root);
    addEventListener("keydown", (event) => this.#handleKey(event), { capture: true, signal: this.listeners.signal });
    outbox.toast?.remove();
  }

  close() {
    this.listeners.abort();
    if (this.outbox.viewer !== this) return;
    Object.assign(this.outbox, { viewer: null, errors: [] });
    this.outbox.notify();
  }

  // Shows the position that the server names, as after Back.
  follow(queue, position) {
    if (this.queue?.id !== queue.id || this.position !== position) this.#show(queue, position);
  }

  get card() {
    return this.queue.cards.get(this.position);
  }

  #show(queue, position, card) {
    const previousQueue = this.queue;
    if (!this.queues.has(queue.id)) this.queues.set(queue.id, { ...queue, cards: new Map() });
    Object.assign(this, { queue: this.queues.get(queue.id), position, loadError: "", ignoredKey: false });
    if (card && !this.card) {
      this.queue.cards.set(position, card);
      if (!this.verdicts.has(card.example_id)) card.verdict_html = "";
    }
    if (this.queue !== previousQueue) this.#renderToolbar();
    this.#renderCard();
    this.#prefetchCards();
  }

  #move(position, queue = this.queue, card = null) {
    if (position < 0 || position >= queue.length) return;
    this.#show(queue, position, card);
    this.report(`${queue.id}:${position}`);
  }

  #decide(action) {
    const { queue, position, card } = this;
    this.ignoredKey = !card;
    const last = this.history.at(-1);
    const isRepeat = !action.toggles && last?.card === card && last?.action === action.name && !last.failed;
    if (card && !isRepeat) {
      const entry = { queue, position, card, action: action.name, label: action.label };
      this.outbox.add(entry);
      this.history.push(entry);
    }
    this.menu.open = false;
    if (card && action.advances) this.#move(position + 1);
    this.renderStatus();
  }

  #undo() {
    while (this.history.at(-1)?.failed) this.history.pop();
    if (!this.history.length) return;
    const { queue, position, card, sequence } = this.history.pop();
    this.outbox.add({ queue, position, card, undoes: sequence, label: "Undo" });
    this.#move(position, queue, card);
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !this.root.checkVisibility()) return;
    if (event.target === this.search) return this.#handleSearchKey(event);
    if (event.target.closest?.("input, textarea, select, [contenteditable]")) return;
    const key = event.key.toUpperCase();
    const action = [...this.queue.actions, ...this.queue.search_actions].find((action) => action.key.toUpperCase() === key);
    // A key that is held down repeats, and would judge examples that nobody has looked at.
    if (key === "N") this.#move(this.position + 1);
    else if (key === "P") this.#move(this.position - 1);
    else if (key === "/") this.search.focus();
    else if (key === "U") event.repeat || this.#undo();
    else if (action) event.repeat || this.#decide(action);
    else return;
    event.preventDefault();
  }

  #createButton(label, key, onClick, { repeatable = false } = {}) {
    const button = createElement("button", { className: repeatable ? "td-key td-plain" : "td-key" }, label);
    // The second click of a double click would reach the next example.
    button.onclick = (event) => (repeatable || event.detail < 2) && onClick();
    if (key) button.append(createElement("kbd", { ariaHidden: "true" }, (button.ariaKeyShortcuts = key)));
    return button;
  }

  #renderToolbar() {
    const createButtons = (inMenu) => this.queue.actions
      .filter((action) => action.in_menu === inMenu)
      .map((action) => this.#createButton(action.label, action.key, () => this.#decide(action)));
    const summary = createElement("summary", { className: "td-key", role: "button" }, "More");
    const items = createElement("div", { className: "td-menu" }, ...createButtons(true));
    this.menu = createElement("details", { hidden: !items.children.length }, summary, items);
    this.undoButton = this.#createButton("Undo", "U", () => this.#undo());
    this.previousButton = this.#createButton("Previous", "P", () => this.#move(this.position - 1), { repeatable: true });
    this.nextButton = this.#createButton("Next", "N", () => this.#move(this.position + 1), { repeatable: true });
    this.counter = createElement("span", { className: "td-quiet" });
    const stepper = createElement("div", { className: "td-stepper" }, this.previousButton, this.counter, this.nextButton);
    this.toolbar.replaceChildren(...createButtons(false), this.#createSearch(), this.menu, this.undoButton, stepper);
  }

  #createSearch() {
    const label = this.queue.search_label;
    this.search = createElement("input", { role: "combobox", placeholder: label, ariaLabel: label, ariaExpanded: "false" });
    this.options = createElement("div", { className: "td-menu", role: "listbox", id: "td-options", hidden: true });
    this.search.setAttribute("aria-controls", this.options.id);
    this.search.onfocus = this.search.oninput = () => this.#renderOptions(0);
    this.search.onblur = () => {
      Object.assign(this.search, { value: "", ariaExpanded: "false" });
      this.options.hidden = true;
    };
    this.options.onmousedown = (event) => event.preventDefault(); // keeps the focus in the search field
    const hint = createElement("kbd", { ariaHidden: "true" }, "/");
    const hidden = !this.queue.search_actions.length && !this.queue.number_action;
    return createElement("div", { className: "td-search", hidden }, this.search, hint, this.options);
  }

  #findMatches(query) {
    const { number_action: numberAction, search_actions: searchActions } = this.queue;
    if (numberAction) {
      const isNumber = NUMBER_PATTERN.test(query) && Number.isFinite(Number(query));
      return isNumber ? [{ ...numberAction, name: numberAction.name + query, label: `${numberAction.label} ${query}` }] : [];
    }
    const getRank = ({ label }) => (label.toLowerCase() === query ? 0 : label.toLowerCase().startsWith(query) ? 1 : 2);
    return searchActions
      .filter(({ label }) => label.toLowerCase().includes(query))
      .sort((first, second) => getRank(first) - getRank(second))
      .slice(0, query ? MAX_OPTION_COUNT : undefined);
  }

  #renderOptions(activeIndex) {
    this.matches = this.#findMatches(this.search.value.trim().toLowerCase());
    this.activeIndex = Math.max(0, Math.min(activeIndex, this.matches.length - 1));
    const options = this.matches.map((action, index) => {
      const properties = { role: "option", ariaSelected: String(index === this.activeIndex), onclick: () => this.#chooseOption(action) };
      return createElement("div", properties, action.label);
    });
    const hint = this.queue.number_action ? "Type a number, such as 1250.5" : "No match";
    this.options.replaceChildren(...(options.length ? options : [createElement("div", { className: "td-quiet" }, hint)]));
    this.options.hidden = false;
    Object.assign(this.search, { ariaExpanded: "true", ariaActiveDescendantElement: options[this.activeIndex] ?? null });
    options[this.activeIndex]?.scrollIntoView({ block: "nearest" });
  }

  #leaveSearch() {
    Object.assign(this.root, { tabIndex: -1 }).focus({ preventScroll: true });
  }

  #chooseOption(action) {
    this.#leaveSearch();
    this.#decide(action);
  }

  #handleSearchKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) this.#renderOptions(this.activeIndex + step);
    else if (event.key === "Escape") this.#leaveSearch();
    else if (event.key === "Enter" && this.matches.length) this.#chooseOption(this.matches[this.activeIndex]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  #renderCard() {
    const { card, position, queue } = this;
    this.counter.textContent = `${(position + 1).toLocaleString("en")} of ${queue.length.toLocaleString("en")}`;
    this.previousButton.disabled = position === 0;
    this.nextButton.disabled = position === queue.length - 1;
    this.body.innerHTML = card?.html ?? '<span class="td-quiet">Loading the example…</span>';
    this.body.dataset.exampleId = card?.example_id ?? "";
    this.body.ariaBusy = String(!card);
    for (const [slot, html] of Object.entries(card?.slotContents ?? {})) this.#fillSlot(slot, html);
    this.renderStatus();
    this.#loadSlots();
  }

  #fillSlot(slot, html) {
    this.body.querySelector(`[data-slot=${slot}]`).innerHTML = html;
  }

  renderStatus() {
    const { pending, confirmation } = this.outbox;
    const last = pending.at(-1);
    const isEnd = this.position === this.queue.length - 1 && this.history.at(-1)?.card === this.card;
    const saving = last && `Saving ${last.card.name}: ${last.label}…`;
    const text = this.ignoredKey ? "That key marked nothing, since no example was on screen." : (saving ?? confirmation);
    this.status.textContent = isEnd && this.card ? `${text} That was the last example.` : text;
    this.status.ariaBusy = String(Boolean(last));
    this.alert.textContent = [this.outbox.getErrorText(), this.loadError].filter(Boolean).join("\n");
    this.alert.hidden = !this.alert.textContent;
    this.undoButton.disabled = !this.history.length;
    if (this.card) this.#fillSlot("verdict", this.verdicts.get(this.card.example_id) ?? this.card.verdict_html);
  }

  #getMissingPositions() {
    const ahead = Array.from({ length: PREFETCH_AHEAD }, (_, offset) => this.position + offset);
    const behind = Array.from({ length: PREFETCH_BEHIND }, (_, offset) => this.position - 1 - offset);
    const positions = [...ahead.slice(0, MAX_BATCH_SIZE), ...behind, ...ahead.slice(MAX_BATCH_SIZE)];
    return positions.filter((position) => position >= 0 && position < this.queue.length && !this.queue.cards.has(position));
  }

  async #prefetchCards() {
    if (this.isFetching) return;
    this.isFetching = true;
    for (let missing; !this.listeners.signal.aborted && (missing = this.#getMissingPositions()).length; ) {
      const { queue } = this;
      const positions = missing.slice(0, this.card ? MAX_BATCH_SIZE : 4);
      try {
        const cards = await postMessage(this.outbox.url, { queue_id: queue.id, positions });
        const wasMissing = !this.card;
        cards.forEach((card, index) => queue.cards.has(positions[index]) || queue.cards.set(positions[index], card));
        if (wasMissing && this.card) this.#renderCard();
      } catch (error) {
        if (error instanceof RequestError) {
          if (!this.card) this.loadError = error.message;
          this.renderStatus();
          break;
        }
        await sleep(RETRY_DELAY_MS);
      }
    }
    this.isFetching = false;
  }

  // Slots can be slow, so one request runs at a time, and only for a card that has stayed on screen.
  async #loadSlots() {
    if (this.isLoadingSlots) return;
    this.isLoadingSlots = true;
    const getMissingSlot = () => this.card?.slots.find((slot) => !(slot in (this.card.slotContents ??= {})));
    while (!this.listeners.signal.aborted && getMissingSlot()) {
      const { queue, position, card } = this;
      const slot = getMissingSlot();
      if (slot === card.slots[0]) await sleep(SLOT_DELAY_MS);
      if (card !== this.card) continue;
      const message = { queue_id: queue.id, positions: [position], slot };
      const [html] = await postMessage(this.outbox.url, message).catch(() => []);
      if (html === undefined) break;
      card.slotContents[slot] = html;
      if (card === this.card) this.#fillSlot(slot, html);
    }
    this.isLoadingSlots = false;
  }
}
