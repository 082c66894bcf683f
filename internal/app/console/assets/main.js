// Which page is shown, what it polls, and what is said when something is down.
import { showBuckets } from './buckets.js';
import { badge, byId, empty, h, prose, show } from './dom.js';
import { showFleet, showServices } from './fleet.js';
import { date } from './format.js';
import { dark } from './grid.js';
import { showHistory, showPolicies } from './lists.js';
import { showOperation } from './operation.js';
import { Source } from './source.js';
import { showMissingTable, showTable, showTables, tablePath } from './tables.js';

const outages = {
  console_down: 'The console’s server does not answer',
  nats_down: 'NATS is down',
  unavailable: 'The planner does not answer',
};

// parents gives the tab of each page that has none of its own.
const parents = { operation: 'history', table: 'tables' };

const status = new Source(2000, refresh);
const operation = new Source(1000, refresh);
const history = new Source(3000, refresh);
const policies = new Source(3000, refresh);
const fleet = new Source(5000, refresh);
const tables = new Source(3000, refresh);
const table = new Source(5000, refresh);
// lastActive keeps an operation in view from its end until the history has it.
let lastActive;
// rendered is the data that each section shows.
let rendered = {};

function route() {
  const [page, id, name] = location.hash.slice(1).split('/');
  if (page === 'operation' && /^\w+$/.test(id ?? '')) return { page, id };
  if (page === 'history' || page === 'policies') return { page };
  const path = page === 'table' && tablePath(id, name);
  if (path) return { page, path };
  if (page === 'tables' || page === 'table') return { page: 'tables' };
  return { page: 'overview', id: [lastActive, history.data?.[0]?.id].filter(Boolean).sort().at(-1) };
}

function poll() {
  if (document.hidden) return;
  lastActive = status.data?.active ?? lastActive;
  const { page, id, path } = route();
  status.poll('status');
  if (page === 'overview' || page === 'operation') operation.poll(id && `operations/${id}`);
  if (page === 'history' || (page === 'overview' && !status.data?.active)) history.poll('history');
  if (page === 'overview') fleet.poll('fleet');
  if (page === 'policies') policies.poll('policies');
  if (page === 'tables') tables.poll('tables');
  if (page === 'table') table.poll(path);
}

function refresh() {
  poll();
  const { page, id } = route();
  for (const part of document.querySelectorAll('[data-pages]')) part.hidden = !part.dataset.pages.split(' ').includes(page);
  for (const tab of document.querySelectorAll('nav a')) {
    tab.ariaCurrent = tab.hash === `#${parents[page] ?? page}` ? 'page' : null;
  }
  // The last figures of a table that is gone are not kept in view.
  const missing = ['not_found', 'invalid'].includes(table.error?.code);
  if (missing) table.data = undefined;
  const shown = {
    overview: [operation, fleet, history], operation: [operation], history: [history], policies: [policies], tables: [tables], table: [table],
  }[page];
  showHealth(shown);
  if (page === 'history') section('history', history, showHistory);
  if (page === 'policies') section('policies', policies, showPolicies);
  if (page === 'tables') section('tables', tables, showTables);
  if (page === 'table' && missing) showMissingTable();
  if (page === 'table' && !missing) section('table', table, showTable);
  if (page === 'overview') {
    section('fleet', fleet, showFleet);
    section('services', status, showServices);
  }
  if (page === 'overview' || page === 'operation') showCurrent(page, id);
}

function section(id, source, render) {
  if (source.data && source.data === rendered[id]) return;
  rendered[id] = source.data;
  if (source.data) render(source.data);
  else if (source.error) show(id, empty('Not available', !status.error && source.error.message));
  else show(id, empty('Loading…'));
}

function showCurrent(page, id) {
  if (id) {
    section('summary', operation, ({ operation: op }) =>
      showOperation(op, page === 'operation' ? 'Operation' : op.ended ? 'Latest operation' : 'Current operation'));
  } else {
    section('summary', history, () => show('summary', empty('No operation has run yet', 'Start one with `tamp compact --cluster`, and follow it here.')));
  }
  if (!operation.data) show('errors');
  showBuckets(operation.data);
}

function showHealth(shown) {
  const notice = (title, ...text) => h('p.notice', h('strong', title, '. '), ...text);
  const { error } = status;
  const stale = shown.find((source) => source.error && source.data);
  byId('link').title = 'The console only reads. Steer operations with the command line.';
  show('link', h('span.aside', 'read-only'), ' ', error ? badge('offline') : status.data && badge('live'));
  show('alerts',
    error && notice(outages[error.code] ?? 'The cluster’s status cannot be read', prose(error.message[0].toUpperCase() + error.message.slice(1)), '. ',
      status.at && `What you see is from ${date(status.at)}. `, 'This page recovers by itself.'),
    !error && stale && notice('Some figures are out of date', prose(stale.error.message)),
    !error && status.data?.no_tracker && notice('No tracker is up', prose('Operations stand still until `tamp serve tracker` runs.')));
}

addEventListener('hashchange', () => {
  rendered = {};
  refresh();
});
addEventListener('resize', refresh);
dark.addEventListener('change', refresh);
setInterval(poll, 200);
refresh();
