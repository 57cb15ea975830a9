// The flame graph: callers above, callees below, each as wide as its time.
/* global report, duration, percent, html, byId, onResize */
/* exported FlameGraph */

const ROW_HEIGHT = 22;
const NARROWEST_PX = 2;
const NARROWEST_LABEL_PX = 28;

/** A function as reached by one path of calls. */
class Call {
  /**
   * @param {Frame} frame
   * @param {Call} [parent]
   */
  constructor(frame, parent) {
    this.frame = frame;
    this.parent = parent;
    this.ms = 0;
    /** @type {Map<Frame, Call>} */
    this.callees = new Map();
  }

  /** @param {Frame} frame */
  callee(frame) {
    const call = this.callees.get(frame) ?? new Call(frame, this);
    this.callees.set(frame, call);
    return call;
  }

  /** The widest first. */
  children() {
    return [...this.callees.values()].sort((a, b) => b.ms - a.ms);
  }

  /** @returns {Call[]} The outermost first. */
  callers() {
    return this.parent ? [...this.parent.callers(), this.parent] : [];
  }

  /** @param {string} query In lower case. */
  matches(query) {
    return Boolean(query && this.parent) && this.frame.full.toLowerCase().includes(query);
  }

  /**
   * A match inside a match counts once.
   * @param {string} query
   * @returns {number}
   */
  matchingMs(query) {
    if (this.matches(query)) return this.ms;
    return [...this.callees.values()].reduce((sum, call) => sum + call.matchingMs(query), 0);
  }
}

/** @param {Stack} stack */
function pathOf({ path, call }) {
  const frames = [];
  for (let at = call ?? null; at !== null; at = report.flame.calls[at][0]) frames.unshift(report.flame.calls[at][1]);
  return path ?? frames;
}

class FlameGraph {
  graph = byId('flame', HTMLElement);
  readout = byId('flame-readout', HTMLElement);
  search = byId('flame-search', HTMLInputElement);
  reset = byId('flame-reset', HTMLButtonElement);
  outer = byId('flame-outer', HTMLInputElement);
  kind = byId('flame-kind', HTMLSelectElement);
  loop = byId('flame-loop', HTMLSelectElement);
  culprit = byId('flame-culprit', HTMLSelectElement);
  root = new Call({ name: 'all', full: 'all', owner: 'runtime' });
  zoomed = this.root;
  /** @type {Map<Call, HTMLElement>} */
  boxes = new Map();

  constructor() {
    const { loops, stacks } = report.flame;
    const total = (/** @type {Stack[]} */ some) => some.reduce((ms, it) => ms + it.ms, 0);
    const of = (/** @type {string} */ kind) => stacks.filter((it) => it.kind === kind);
    for (const [kind, label] of [['stalls', 'Stalls'], ['waste', 'Waste'], ['busy', 'Busy time']]) {
      if (of(kind).length > 0) this.kind.add(new Option(label, kind));
    }
    // Stalls come first where those with a culprit are much of the busy time.
    const blamed = [...of('stalls'), ...of('waste')].filter((it) => report.flame.frames[it.culprit].owner !== 'runtime');
    if (total(blamed) * 4 < total(of('busy'))) this.kind.value = 'busy';
    loops.forEach((label, at) => this.loop.add(new Option(label, String(at))));
    this.kind.hidden = this.kind.length < 2;
    this.loop.hidden = loops.length < 2;

    for (const filter of [this.kind, this.loop]) filter.addEventListener('change', () => this.listCulprits());
    for (const filter of [this.culprit, this.outer]) filter.addEventListener('change', () => this.build());
    this.search.addEventListener('input', () => this.draw());
    this.reset.addEventListener('click', () => this.zoom(this.root));
    for (const link of document.querySelectorAll('a[data-kind]')) {
      link.addEventListener('click', () => this.show(link.getAttribute('data-kind'), link.getAttribute('data-culprit')));
    }
    this.listCulprits();
    onResize(this.graph, () => this.draw());
  }

  /** Those of the chosen kind and loop, the heaviest first. */
  stacks() {
    const [kind, loop] = [this.kind.value, this.loop.value];
    const chosen = report.flame.stacks.filter((it) => it.kind === kind && (!loop || it.loop === Number(loop)));
    return chosen.sort((a, b) => b.ms - a.ms);
  }

  listCulprits() {
    const culprits = [...new Set(this.stacks().map((it) => it.culprit))];
    this.culprit.length = 1;
    for (const at of culprits) this.culprit.add(new Option(report.flame.frames[at].name, String(at)));
    this.build();
  }

  /**
   * @param {string | null} kind
   * @param {string | null} full Of the culprit.
   */
  show(kind, full) {
    this.kind.value = kind ?? '';
    this.kind.selectedIndex = Math.max(this.kind.selectedIndex, 0);
    this.loop.selectedIndex = 0;
    this.listCulprits();
    this.culprit.value = String(report.flame.frames.findIndex((frame) => frame.full === full));
    this.culprit.selectedIndex = Math.max(this.culprit.selectedIndex, 0);
    this.build();
  }

  build() {
    const culprit = this.culprit.value;
    this.root = this.zoomed = new Call(this.root.frame);
    for (const stack of this.stacks().filter((it) => !culprit || it.culprit === Number(culprit))) {
      const frames = pathOf(stack).map((at) => report.flame.frames[at]);
      const first = this.outer.checked ? 0 : frames.findIndex((frame) => frame.owner === 'user');
      let call = this.root;
      call.ms += stack.ms;
      for (const frame of frames.slice(Math.max(first, 0))) {
        call = call.callee(frame);
        call.ms += stack.ms;
      }
    }
    this.draw();
  }

  /** @param {Call} call */
  zoom(call) {
    this.zoomed = call;
    this.draw();
    this.boxes.get(call)?.focus();
  }

  draw() {
    const query = this.search.value.toLowerCase();
    const pixels = Math.max(this.graph.clientWidth, 1);
    const narrowest = NARROWEST_PX / pixels;
    let rows = 0;
    /** @type {(call: Call, depth: number, left: number, width: number) => void} */
    const place = (call, depth, left, width) => {
      const box = this.box(call, query);
      Object.assign(box.style, { top: `${depth * ROW_HEIGHT}px`, left: `${left * 100}%`, width: `${width * 100}%` });
      box.classList.toggle('narrow', width * pixels < NARROWEST_LABEL_PX);
      rows = Math.max(rows, depth + 1);
    };
    /** @type {(call: Call, depth: number, left: number) => void} */
    const descend = (call, depth, left) => {
      place(call, depth, left, call === this.zoomed ? 1 : call.ms / this.zoomed.ms);
      for (const child of call.children().filter((it) => it.ms / this.zoomed.ms >= narrowest)) {
        descend(child, depth + 1, left);
        left += child.ms / this.zoomed.ms;
      }
    };
    this.boxes.clear();
    const callers = this.zoomed.callers();
    callers.forEach((call, depth) => place(call, depth, 0, 1));
    descend(this.zoomed, callers.length, 0);
    for (const call of callers) this.boxes.get(call)?.classList.add('caller');
    this.boxes.get(this.zoomed)?.setAttribute('tabindex', '0');
    this.graph.replaceChildren(...this.boxes.values());
    this.graph.style.height = `${rows * ROW_HEIGHT}px`;
    this.graph.classList.toggle('searching', Boolean(query));
    this.reset.disabled = this.zoomed === this.root;
    this.describe(this.zoomed);

    const found = this.root.matchingMs(query);
    const words = found > 0 ? `${percent(found / this.root.ms)} matches (${duration(found)})` : 'No match';
    byId('flame-found', HTMLElement).textContent = query && words;
  }

  /**
   * @param {Call} call
   * @param {string} query
   */
  box(call, query) {
    const box = html('button', { class: call.frame.owner, tabindex: -1 }, call.frame.name);
    box.classList.toggle('match', call.matches(query));
    box.addEventListener('click', () => this.zoom(call));
    box.addEventListener('pointerenter', () => this.describe(call));
    box.addEventListener('focus', () => this.describe(call));
    box.addEventListener('keydown', (event) => this.press(event, call));
    this.boxes.set(call, box);
    return box;
  }

  /** @param {Call} call */
  describe(call) {
    const own = call.children().reduce((ms, child) => ms - child.ms, call.ms);
    const figures = `${duration(call.ms)}, ${percent(call.ms / (this.root.ms || 1))} of all`;
    const itself = own > 0.001 ? `; ${duration(own)} in itself` : '';
    this.readout.replaceChildren(html('code', {}, call.frame.full), ` ${figures}${itself}`);
  }

  /**
   * @param {KeyboardEvent} event
   * @param {Call} call
   */
  press(event, call) {
    const box = this.boxes.get(call);
    const row = [...this.boxes.values()].filter((it) => it.style.top === box?.style.top);
    const at = row.findIndex((it) => it === box);
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => this.boxes.get(call.parent ?? call)?.focus(),
      ArrowDown: () => call.children().map((it) => this.boxes.get(it)).find(Boolean)?.focus(),
      ArrowLeft: () => row[at - 1]?.focus(),
      ArrowRight: () => row[at + 1]?.focus(),
      Escape: () => this.zoom(this.root),
      '/': () => this.search.focus(),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]?.();
  }
}
