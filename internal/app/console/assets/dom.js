// Building and updating the page. A string only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

// h makes an element from "tag.class.class", optional attributes and children.
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(' ');
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// show changes only what differs, so that focus, selected text, scrolling and opened details outlast a refresh.
export function show(id, ...children) {
  patch(byId(id), h('div', ...children));
}

function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, i) => {
    const current = old.childNodes[i];
    if (!current) return old.append(node);
    if (current.nodeName !== node.nodeName) return current.replaceWith(node);
    if (current.isEqualNode(node)) return;
    if (node.nodeType === Node.TEXT_NODE) return void (current.data = node.data);
    for (const name of current.getAttributeNames()) {
      if (!node.hasAttribute(name) && name !== 'open') current.removeAttribute(name);
    }
    for (const { name, value } of node.attributes) {
      if (name === 'style') current.style.cssText = value; // the content policy forbids the attribute
      else current.setAttribute(name, value);
    }
    patch(current, node);
  });
}

// share gives an element the --share that sizes it.
export function share(element, part, whole = 1) {
  element.style.setProperty('--share', whole > 0 ? Math.min(1, Math.max(0, part / whole)).toFixed(4) : 0);
  return element;
}

// meter is decoration: its figures always stand beside it.
export const meter = (whole, parts) =>
  h('div.meter', Object.entries(parts).map(([kind, part]) => share(h(`i.${kind}`), part, whole)));

const marks = {
  succeeded: '✓', up: '✓', live: '●', failed: '✕', down: '✕', running: '▶', pending: '○',
  paused: '‖', stopping: '■', cancelled: '–', missed: '!', waiting: '‖', offline: '✕',
  ready: '✓', creating: '○', dropping: '■', lost: '✕',
};

export const badge = (state) => h(`span.badge.${state}`, h('span', { 'aria-hidden': true }, marks[state]), state);

export const stat = (label, value, note) => h('div.stat', h('dt', label), h('dd', value, note && [' ', h('span.aside', note)]));

// table takes rows of cells. A heading that starts with "#" is that of a column of figures.
export function table(label, headings, rows) {
  const kind = (i) => (headings[i][0] === '#' ? '.figure' : '');
  const text = (i) => headings[i].replace('#', '');
  return h('div.scroll', { tabindex: 0, role: 'group', 'aria-label': label }, h('table',
    h('thead', h('tr', headings.map((_, i) => h(`th${kind(i)}`, { scope: 'col' }, text(i))))),
    h('tbody', rows.map((row) => h('tr', row.map((cell, i) => h(`td${kind(i)}`, { 'data-label': text(i) }, h('div', cell))))))));
}

// prose sets the `commands` of one of tamp's own messages as code.
export const prose = (text) => text.split('`').map((part, i) => (i % 2 ? h('code', part) : part));

export const empty = (title, text) => h('div.empty', h('strong', title), text && h('p', prose(text)));

export const problem = (error) => h('span.problem', h('b', error.code), ' ', error.message);
