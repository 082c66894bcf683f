// The canvas of buckets. Each kind of cell has a shape of its own as well as a colour.

export const kinds = {
  s: { name: 'succeeded', group: 'all succeeded' },
  h: { name: 'partly done', group: 'partly done' },
  r: { name: 'running', group: 'some running' },
  p: { name: 'pending', group: 'all pending' },
  f: { name: 'failed', group: 'some failed' },
  c: { name: 'cancelled', group: 'some cancelled' },
};

export const dark = matchMedia('(prefers-color-scheme: dark)');

const tallest = 260;

// pen sizes a canvas in CSS pixels, and gives the means to draw on it.
function pen(canvas, width, height) {
  const scale = Math.ceil(devicePixelRatio); // whole, so that clearing a cell leaves no fringe
  Object.assign(canvas, { width: width * scale, height: height * scale });
  canvas.style.height = `${height}px`;
  const context = canvas.getContext('2d');
  context.scale(scale, scale);
  const style = getComputedStyle(document.documentElement);
  const names = ['good', 'busy', 'bad', 'track', 'muted', 'card', 'text'];
  return { context, colors: Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)])) };
}

function drawCell({ context, colors }, letter, x, y, size) {
  const box = (color, top = 0) => {
    context.fillStyle = color;
    context.beginPath();
    context.roundRect(x, y + top, size, size - top, size / 6);
    context.fill();
  };
  const trace = (...points) => {
    context.beginPath();
    for (const [px, py] of points) context.lineTo(x + px * size, y + py * size);
  };
  const line = (color, ...points) => {
    Object.assign(context, { strokeStyle: color, lineWidth: Math.max(1.25, size / 9) });
    trace(...points);
    context.stroke();
  };
  box({ s: colors.good, r: colors.busy, f: colors.bad }[letter] ?? colors.track);
  if (letter === 'h') box(colors.good, size / 2);
  if (letter === 'c') line(colors.muted, [0.2, 0.5], [0.8, 0.5]);
  if (letter === 'f') {
    line(colors.card, [0.25, 0.25], [0.75, 0.75]);
    line(colors.card, [0.75, 0.25], [0.25, 0.75]);
  }
  if (letter === 'r') {
    context.fillStyle = colors.card;
    trace([0.33, 0.24], [0.77, 0.5], [0.33, 0.76]);
    context.fill();
  }
}

export function drawKey(canvas) {
  drawCell(pen(canvas, 13, 13), canvas.dataset.letter, 0, 0, 13);
}

// Grid calls changed when `pointed` or `picked` has. Each is a cell's number, or -1.
export class Grid {
  cells = '';
  pointed = -1;
  picked = -1;
  #setting;
  #pen;
  #painted;

  constructor(canvas, changed) {
    this.canvas = canvas;
    const set = (fields) => {
      if (Object.entries(fields).every(([name, value]) => this[name] === value)) return;
      Object.assign(this, fields);
      changed();
    };
    canvas.addEventListener('mousemove', (event) => set({ pointed: this.#under(event) }));
    canvas.addEventListener('click', (event) => {
      const cell = this.#under(event);
      set({ pointed: cell, picked: cell === this.picked ? -1 : cell });
    });
    canvas.addEventListener('focus', () => set({ pointed: Math.max(0, this.pointed < 0 ? this.picked : this.pointed) }));
    for (const leave of ['mouseleave', 'blur']) canvas.addEventListener(leave, () => set({ pointed: -1 }));
    canvas.addEventListener('keydown', (event) => {
      const fields = this.#afterKey(event.key);
      if (!fields || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      set(fields);
    });
  }

  #afterKey(key) {
    const at = Math.max(0, this.pointed);
    if (key === 'Enter' || key === ' ') return { picked: at };
    if (key === 'Escape') return { picked: -1 };
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns, Home: -Infinity, End: Infinity }[key];
    return step && { pointed: Math.min(this.cells.length - 1, Math.max(0, at + step)) };
  }

  #under({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / this.pitch);
    const cell = Math.floor(offsetY / this.pitch) * this.columns + column;
    return column < this.columns && cell >= 0 && cell < this.cells.length ? cell : -1;
  }

  // draw paints only the cells that have changed, so that pointing stays quick.
  draw(cells) {
    const width = this.canvas.clientWidth;
    if (!width) return;
    const setting = [width, cells.length, devicePixelRatio, dark.matches].join();
    if (setting !== this.#setting) this.#layOut(width, cells.length);
    this.#setting = setting;
    this.cells = cells;

    const { pitch, columns } = this;
    const { context, colors } = this.#pen;
    const gap = pitch > 16 ? 4 : 2;
    [...cells].forEach((letter, cell) => {
      const marked = cell === this.pointed || cell === this.picked;
      if (this.#painted[cell] === letter + marked) return;
      this.#painted[cell] = letter + marked;
      const [x, y] = [(cell % columns) * pitch, Math.floor(cell / columns) * pitch];
      context.clearRect(x, y, pitch, pitch);
      drawCell(this.#pen, letter, x + gap / 2, y + gap / 2, pitch - gap);
      if (marked) Object.assign(context, { strokeStyle: colors.text, lineWidth: 2 }).strokeRect(x + 1, y + 1, pitch - 2, pitch - 2);
    });
  }

  #layOut(width, length) {
    const columns = (pitch) => Math.max(1, Math.floor(width / pitch));
    const height = (pitch) => Math.ceil(length / columns(pitch)) * pitch;
    let pitch = 30;
    while (pitch > 9 && height(pitch) > tallest) pitch--;
    Object.assign(this, { pitch, columns: columns(pitch) });
    this.#pen = pen(this.canvas, width, height(pitch));
    this.#painted = [];
  }
}
