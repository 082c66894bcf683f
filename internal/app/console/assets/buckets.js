// The grid of an operation, and the buckets behind the cell that is pointed at or picked.
import { badge, byId, h, problem, show, table } from './dom.js';
import { bytes, count, duration } from './format.js';
import { Grid, drawKey, kinds } from './grid.js';
import { Source } from './source.js';

// A pointer that only passes over a cell asks nothing.
const hoverDelay = 120;

const grid = new Grid(byId('grid'), moved);
const pointed = new Source(3000, render);
const picked = new Source(3000, render);
let view, hoverTimer;
// later is where the list of a cell with more than a page of buckets goes on.
let later = null;

byId('cell').addEventListener('click', ({ target }) => {
  if (!target.matches('button')) return;
  if (target.dataset.from) later = { cell: grid.picked, from: Number(target.dataset.from) };
  else grid.picked = -1;
  byId('grid').focus();
  moved();
});

export function showBuckets(latest) {
  if (latest?.operation.id !== view?.operation.id) [grid.pointed, grid.picked] = [-1, -1];
  view = latest;
  pointed.poll(grid.pointed >= 0 && pointed.path);
  pollPicked();
  render();
}

const start = (cell) => cell * view.grid.per_cell;
const end = (cell) => Math.min(view.grid.total, start(cell + 1));
const path = (from) => `operations/${view.operation.id}/buckets/${from}`;
const within = (source, cell) => source.data?.buckets.filter((b) => b.index < end(cell));
const title = (cell) => (end(cell) - start(cell) > 1 ? `Buckets ${count(start(cell))} to ${count(end(cell) - 1)}` : `Bucket ${count(start(cell))}`);

function pollPicked() {
  if (later?.cell !== grid.picked) later = null;
  picked.poll(grid.picked >= 0 && path(later?.from ?? start(grid.picked)));
}

function moved() {
  clearTimeout(hoverTimer);
  pointed.poll(null);
  hoverTimer = setTimeout(() => pointed.poll(grid.pointed >= 0 && path(start(grid.pointed))), hoverDelay);
  pollPicked();
  render();
}

function render() {
  byId('work').hidden = !view;
  show('cell', view && grid.picked >= 0 && details(grid.picked));
  if (!view) return;
  const grouped = view.grid.per_cell > 1;
  grid.draw(view.grid.cells);
  show('scale', grouped && `${count(view.grid.per_cell)} to a cell`);
  show('legend', Object.entries(kinds).map(([letter, { name }]) => {
    const n = view.operation.buckets[name];
    return (letter === 'h' ? grouped : n > 0) && h('li', h('canvas', { 'data-letter': letter }), n && h('b', count(n)), ` ${name}`);
  }));
  byId('legend').querySelectorAll('canvas').forEach(drawKey);
  show('caption', view.grid_error ?? (grid.pointed < 0 ? 'Point at a cell, or select it for details.' : caption(grid.pointed, grouped)));
}

function caption(cell, grouped) {
  const buckets = within(pointed, cell) ?? [];
  const example = buckets.find((b) => b.state === 'failed') ?? buckets.find((b) => b.state === 'running') ?? buckets[0];
  return [
    h('b', `${title(cell)}: ${kinds[view.grid.cells[cell]]?.[grouped ? 'group' : 'name']}`),
    example && [grouped ? ' · such as ' : ' · ', `${example.bucket} on ${example.executor}`, outcome(example) && [' · ', outcome(example)]],
  ];
}

function outcome(bucket) {
  const downtime = bucket.result?.downtime_ns ?? bucket.downtime_ns;
  return downtime ? [describeResult(bucket), `; downtime ${duration(downtime / 1e6)}`] : describeResult(bucket);
}

function describeResult({ result, error, estimate }) {
  if (error) return problem(error);
  if (estimate) {
    const figures = `would free ${estimate.lower_bound ? 'at least ' : ''}${estimate.in_use ? 'about ' : ''}${bytes(estimate.freed)} of ${bytes(estimate.before)}${estimate.in_use ? ' (in use)' : ''}`;
    return estimate.refusal ? `${figures}; a real run would be refused: ${estimate.refusal}` : figures;
  }
  if (!result) return '';
  if (result.skipped) return [`skipped: ${result.skipped}`, ...(result.notes ?? [])].join('; ');
  return [`${bytes(result.before)} → ${bytes(result.after)} in ${duration(result.duration_ns / 1e6)}`, ...(result.notes ?? [])].join('; ');
}

function details(cell) {
  const buckets = within(picked, cell);
  const next = picked.data?.next;
  return [
    h('div.line', h('h3', title(cell)),
      h('span', next < end(cell) && h('button', { 'data-from': next }, 'Next buckets'), ' ', h('button', 'Close'))),
    buckets
      ? table(title(cell), ['Bucket', 'Executor', 'State', 'Result'], buckets.map((b) => [b.bucket, b.executor, badge(b.state), outcome(b)]))
      : h('p.aside', picked.error?.message ?? 'Loading…'),
  ];
}
