// The list of hosted tables, and one table's buckets, consumers and definition.
import { badge, empty, h, prose, show, stat, table } from './dom.js';
import { bytes, count, date, duration, plural, relative } from './format.js';
import { now } from './source.js';

// name keeps the spaces of a user's name, and keeps its writing direction from reordering the text around it.
const name = (text) => h('bdi', text);
const fullName = (t) => [name(t.database), '.', name(t.table)];
const address = (t) => `#table/${encodeURIComponent(t.database)}/${encodeURIComponent(t.table)}`;
const aside = (...text) => h('span.aside', ...text);
const below = (...text) => h('p.aside', ...text);
const keyOf = (t) => (t.key ? t.key.map((column, i) => [i > 0 && ', ', name(column)]) : aside('any text'));

// tablePath takes the two encoded names of an address, and returns the path to poll. It returns
// undefined if one is missing or malformed.
export function tablePath(database, tableName) {
  if (!database || !tableName) return undefined;
  try {
    return `table?${new URLSearchParams({ database: decodeURIComponent(database), table: decodeURIComponent(tableName) })}`;
  } catch {
    return undefined;
  }
}

export function showTables(tables) {
  show('tables',
    h('h2', 'Hosted tables ', tables.length && aside(count(tables.length))),
    !tables.length ? empty('No table is hosted', 'Create one with `tamp table create shop.prices --buckets 4`.') : table('Hosted tables',
      ['Table', 'State', 'Key', '#Buckets per partition', 'Created'],
      tables.map((t) => [h('a', { href: address(t) }, fullName(t)), badge(t.state), keyOf(t), count(t.buckets), date(t.created)])));
}

export function showMissingTable() {
  show('table', h('div.empty',
    h('strong', 'There is no such table'),
    h('p', 'It has been dropped, or the address is wrong. Choose one from ', h('a', { href: '#tables' }, 'the list of tables'), '.')));
}

export function showTable({ table: t, total, changelog_bytes: changelogBytes, buckets = [], consumers = [] }) {
  show('table',
    h('div.head',
      h('div', h('p.kicker', 'Hosted table'), h('h2', fullName(t), ' ', badge(t.state)), below('Key: ', keyOf(t))),
      h('dl.ids', h('dt', 'Id'), h('dd', h('code', t.id)), h('dt', 'Created'), h('dd', date(t.created)))),
    h('dl.stats',
      stat('Size', bytes(total.bytes)),
      stat('Changelog', changelogBytes ? bytes(changelogBytes) : '–', !changelogBytes && 'empty or unknown'),
      stat('Records', count(total.records)),
      stat('Buckets', count(total.buckets), total.partitions > 1 && `in ${plural(total.partitions, 'partition')}`),
      stat('With a problem', count(total.problems))),
    below('Size and records are those of each bucket’s last snapshot. Records include old versions and deletes.'),
    h('div', { id: 'table-buckets' }, bucketList(buckets, total)),
    h('div', { id: 'table-consumers' }, consumerList(consumers, t.state)),
    h('div.split', h('div', { id: 'table-columns' }, columnList(t)), h('div', { id: 'table-options' }, optionList(t))));
}

function bucketList(buckets, total) {
  const omitted = total.buckets - buckets.length;
  return [
    h('h3', 'Buckets ', aside([omitted && `${count(buckets.length)} of ${count(total.buckets)}`, total.problems && 'those with a problem first'].filter(Boolean).join(', '))),
    table('Buckets', ['Partition', '#Bucket', 'Leader', '#Epoch', '#Records', '#Size', 'Problem'], buckets.map((b) => [
      b.partition ? name(b.partition) : aside('unnamed'),
      String(b.bucket),
      b.leader ? name(b.leader) : aside('none'),
      String(b.leader_epoch),
      count(b.records),
      bytes(b.bytes),
      [b.problem && h('p.fault', b.problem), b.skipped && h('p.reason', `skipped ${plural(b.skipped, 'row')}`)],
    ])),
    omitted && below(prose(`This page draws at most ${count(buckets.length)} buckets. \`tamp table describe\` also lists the other ${count(omitted)}.`)),
    total.problems && below(prose('`tamp status` shows which executors are up, and `tamp serve executor` starts one.')),
  ];
}

function consumerList(consumers, state) {
  const title = h('h3', 'Consumers ', consumers.length && aside(count(consumers.length)));
  if (state !== 'ready') return [title, below('Consumers are shown only while the table is ready.')];
  if (!consumers.length) return [title, below(prose('The changelog has no named consumer. Start one with `tamp table changelog D.T --consumer NAME`.'))];
  return [
    title,
    table('Consumers', ['Consumer', 'Reads', '#Unread rows', '#Oldest unread', 'Updated', 'State'], consumers.map((c) => [
      h('b', name(c.name)),
      c.partition ? name(c.partition) : aside(c.unnamed ? 'the unnamed partition' : 'all partitions'),
      count(c.lag),
      c.oldest ? h('time', { datetime: c.oldest, title: date(c.oldest) }, duration(now() - Date.parse(c.oldest))) : '–',
      relative(c.updated),
      consumerState(c),
    ])),
    consumers.some((c) => c.lost) && below(prose(
      'A lost consumer has missed changes that were deleted to keep the changelog’s size limit. ' +
      'Delete it with `tamp table drop D.T --consumer NAME`, and start its reader again.')),
  ];
}

function consumerState({ lost, position, lag }) {
  if (lost) return badge('lost');
  if (!position) return 'has not finished the snapshots';
  return lag ? 'behind' : 'up to date';
}

function columnList({ columns = [], key = [] }) {
  const place = (column) => (key.length > 1 ? `${key.indexOf(column) + 1} of ${key.length}` : 'yes');
  return [
    h('h3', 'Columns ', columns.length && aside(count(columns.length))),
    columns.length
      ? table('Columns', ['Column', 'Type', 'In the key'], columns.map((c) => [name(c.name), c.type, key.includes(c.name) && place(c.name)]))
      : below('This table declares no columns.'),
  ];
}

function optionList({ options = {} }) {
  const rows = Object.entries(options).map(([option, value]) => [name(option), name(value)]);
  return [h('h3', 'Options'), rows.length ? table('Options', ['Option', 'Value'], rows) : below('Every option has its default.')];
}
