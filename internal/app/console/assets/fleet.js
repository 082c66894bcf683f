// The stores by reclaimable space, a picture of one, and the services.
import { badge, byId, empty, h, meter, share, show, stat, table } from './dom.js';
import { bytes, count, percent, plural, relative } from './format.js';

const mostExecutors = 200;
const pebbleLevels = 7;

const keyOf = (store) => JSON.stringify([store.executor, store.bucket]);
let fleet, chosen;

byId('fleet').addEventListener('click', ({ target }) => {
  const button = target.closest('button');
  if (!button) return;
  chosen = button.dataset.store;
  showFleet(fleet);
  byId('store').scrollIntoView({ block: 'nearest' });
});

export function showFleet(latest) {
  fleet = latest;
  const top = fleet.top ?? [];
  const store = top.find((s) => keyOf(s) === chosen) ?? top.find((s) => s.info) ?? top[0];
  const largest = Math.max(...top.map((s) => s.size));
  show('fleet',
    h('h2', 'Fleet ', store && h('span.aside', top.length < fleet.measured && `${top.length} of ${plural(fleet.measured, 'store')}, `, 'by reclaimable space')),
    fleet.silent && h('p.reason', `${plural(fleet.silent, 'executor')} did not answer, so these figures leave some stores out.`),
    !store ? empty('Nothing is measured yet', 'Run `tamp compact --cluster --dry-run`, which changes nothing, or start the planner with `--survey-every 6h`.') : [
      h('dl.stats',
        stat('Reclaimable', bytes(fleet.reclaimable), percent(fleet.reclaimable, fleet.size)),
        stat('On disk', bytes(fleet.size)), stat('Pinned', bytes(fleet.pinned)), stat('Measured', count(fleet.measured))),
      h('ul.stores.scroll', top.map((s) => h('li', h('button', { 'data-store': keyOf(s), 'aria-pressed': s === store },
        h('span.name', s.bucket, ' ', h('span.aside', s.executor)),
        share(h('span.extent', meter(s.size, { garbage: s.reclaimable, pinned: s.pinned })), s.size, largest),
        h('span.figure', h('b', s.lower_bound ? '≥ ' : s.in_use && '≈ ', bytes(s.reclaimable)), h('span.aside', ` of ${bytes(s.size)}`)))))),
    ]);
  byId('store').hidden = !store;
  if (store) show('store', picture(store));
}

function picture({ bucket, executor, at, size, reclaimable, lower_bound: atLeast, in_use: inUse, info }) {
  return [
    h('h2', bucket),
    h('p.aside', info && `${info.engine} · `, `${executor} · measured `, relative(at)),
    h('p', h('b', atLeast ? 'At least ' : inUse && 'About ', bytes(reclaimable)), ` of ${bytes(size)} can be reclaimed.`, inUse && ' The store is in use, so this is an estimate.'),
    info?.pages ? pages(info.pages) : info?.levels ? levels(info) : info?.members ? members(info.members) : h('p.aside', info
      ? 'This store has no tables yet.'
      : 'There is no picture of this store. A dry run takes one of the stores with the most to reclaim.'),
  ];
}

function levels({ engine, levels: used }) {
  const length = engine === 'pebble' ? pebbleLevels : used.at(-1).level + 1;
  const all = Array.from({ length }, (_, level) => used.find((l) => l.level === level) ?? { level, size: 0 });
  const largest = Math.max(...all.map((level) => level.size));
  return [h('h3', 'Levels'), h('ul.levels', all.map(({ level, size, tables }) => h('li',
    h('b', `L${level}`), meter(largest, { succeeded: size }),
    h('span.figure', tables ? [bytes(size), h('span.aside', ` · ${plural(tables, 'table')}`)] : h('span.aside', 'empty')))))];
}

function members(all) {
  const largest = Math.max(...all.map((member) => member.size));
  return [h('h3', 'Members'), h('ul.levels.members', all.map(({ name, size, reclaimable, alarm }) => h('li',
    h('b', name), meter(largest, { succeeded: size - reclaimable }),
    h('span.figure', bytes(size), h('span.aside', ` · ${alarm ?? `${bytes(reclaimable)} free`}`)))))];
}

function pages({ total, free, fill }) {
  const stretches = (fill ?? []).map((live) => share(h('i', { title: `${percent(live, 1)} live` }), live));
  return [
    h('h3', 'Pages ', h('span.aside', `${count(free)} of ${count(total)} free`)),
    h('div.pages', { role: 'img', 'aria-label': 'The share of live data along the file' }, stretches),
    h('p.line.aside', h('span', 'start'), h('span', 'live data along the file'), h('span', 'end')),
  ];
}

export function showServices({ services, executors }) {
  const up = executors.filter((e) => e.up).length;
  const listed = executors.toSorted((a, b) => a.up - b.up).slice(0, mostExecutors);
  const role = (s) => (s.role !== 'planner' ? s.role : s.epoch ? 'leading planner' : 'standby planner');
  show('services',
    h('h2', 'Services ', h('span.aside', `${count(up)} of ${plural(executors.length, 'executor')} up`)),
    table('Services', ['Name', 'State', 'Host', '#Stores'], [
      ...(services ?? []).map((s) => [role(s), badge('up'), s.host, '']),
      ...listed.map((e) => [h('b', e.name), badge(e.up ? 'up' : 'down'), e.host, count(e.stores)]),
    ]),
    listed.length < executors.length && h('p.aside', h('code', 'tamp status'), ` lists the other ${count(executors.length - listed.length)}.`),
    !executors.length && empty('No executor has registered', 'Start one with `tamp serve executor`.'));
}
