// The history and the policies.
import { badge, empty, h, problem, show, table } from './dom.js';
import { bytes, count, date, elapsed, flags, relative, scope, setting } from './format.js';

const link = (id, ...text) => h('a', { href: `#operation/${encodeURIComponent(id)}` }, ...text);
const below = (...text) => h('p.aside', ...text);

export function showHistory(operations) {
  show('history',
    h('h2', 'History ', operations.length && h('span.aside', `the latest ${operations.length}`)),
    !operations.length ? empty('No operation has run yet', 'Start one with `tamp compact --cluster`.') : table('History',
      ['Operation', 'State', 'Started', '#Succeeded', '#Freed', 'Trace'],
      operations.map((op) => [
        [link(op.id, scope(op.scope)), below(op.mode, op.policy && ` · policy ${op.policy}`)],
        [badge(op.state), op.errors?.map((e) => below(e.bucket && `${e.bucket}: `, problem(e)))],
        [date(op.created), below(op.ended ? 'took ' : 'for ', elapsed(op))],
        [`${count(op.buckets.succeeded)} of ${count(op.buckets.total)}`, op.buckets.failed && below(`${count(op.buckets.failed)} failed`)],
        bytes(op.bytes.before - op.bytes.after),
        h('code.trace', op.trace_id),
      ])));
}

export function showPolicies(policies) {
  show('policies',
    h('h2', 'Policies'),
    !policies.length ? empty('No policy is set', "Add one with `tamp policy set weekly --cluster --cron '0 2 * * 0'`.") : table('Policies',
      ['Policy', 'Trigger', 'Next', 'Last success', '#Missed', 'Latest runs'],
      policies.map((p) => [
        [h('b', p.name), below([scope(p.scope), p.mode, ...flags(p)].join(' · '))],
        p.cron
          ? [h('code', p.cron), below(p.tz || 'UTC', p.window && ` · ${setting(p.window)} window`)]
          : ['garbage', below(p.every && `measured every ${setting(p.every)}`)],
        [p.cron ? 'due ' : 'measuring ', relative(p.due), below(date(p.due)), p.waiting && h('p.reason', 'Waiting: ', p.waiting)],
        p.last_success ? relative(p.last_success) : 'never',
        count(p.missed),
        p.runs?.length ? runs(p.runs.slice(0, 2), p.runs.slice(2)) : 'none',
      ])));
}

const runs = (latest, earlier) => [
  h('ul.runs', latest.map(run)),
  earlier.length && h('details', h('summary', `${earlier.length} earlier`), h('ul.runs', earlier.map(run))),
];

const run = ({ due, operation, state, missed }) => (operation
  ? h('li', state && badge(state), ' ', link(operation, date(due)))
  : h('li', badge('missed'), ' ', date(due), below(missed)));
