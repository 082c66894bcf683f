// One operation: its figures, its executors' jobs and its errors.
import { badge, byId, h, meter, problem, show, stat, table } from './dom.js';
import { bytes, count, duration, elapsed, flags, percent, relative, scope } from './format.js';
import { now } from './source.js';

const stopReasons = { cancel: 'on request', failure: 'after a failure', deadline: 'at its deadline' };

export function showOperation(op, title) {
  const { total, succeeded, failed, cancelled, running } = op.buckets;
  const freed = op.bytes.before - op.bytes.after;
  const about = [op.mode, op.policy && `policy ${op.policy}`, ...flags(op), op.stop_reason && `${op.ended ? 'stopped' : 'stopping'} ${stopReasons[op.stop_reason]}`];
  show('summary',
    h('div.head',
      h('div', h('p.kicker', op.dry_run ? 'Dry run' : title), h('h2', scope(op.scope), ' ', badge(op.state)),
        h('p.aside', about.filter(Boolean).join(' · '), !op.ended && [' · deadline ', relative(op.deadline)])),
      h('dl.ids', h('dt', 'Id'), h('dd', h('code', op.id)), op.trace_id && [h('dt', 'Trace'), h('dd', h('code', op.trace_id))])),
    h('dl.stats',
      stat('Succeeded', count(succeeded), `of ${count(total)} · ${percent(succeeded, total)}`),
      op.ended ? stat('Ended', relative(op.ended)) : stat('Time left', timeLeft(op)),
      stat(freed < 0 ? 'Grew' : op.dry_run ? 'To free' : 'Freed', bytes(Math.abs(freed)), `of ${bytes(op.bytes.before)}`),
      stat(op.dry_run ? 'To write' : 'Written', bytes(op.bytes.written), op.bytes.pinned && `${bytes(op.bytes.pinned)} pinned`),
      stat(op.ended ? 'Took' : 'Elapsed', elapsed(op), op.longest_downtime_ns && `longest downtime ${duration(op.longest_downtime_ns / 1e6)}`)),
    meter(total, { succeeded, failed, cancelled, running }));
  byId('jobs').hidden = Boolean(op.ended);
  show('jobs', h('h3', 'Executors'), jobs(op));
  show('errors', op.errors?.length && [
    h('h3', 'Errors ', failed > op.errors.length && h('span.aside', `the first ${op.errors.length}`)),
    table('Errors', ['Bucket', 'Executor', 'Error'], op.errors.map((e) => [e.bucket || 'the operation', e.executor, problem(e)])),
  ]);
}

function timeLeft(op) {
  if (op.state === 'paused' || op.state === 'stopping') return op.state;
  if (!op.expected_end) return 'not yet known';
  const left = Date.parse(op.expected_end) - now();
  return left > 0 ? `≈ ${duration(left)}` : 'past its forecast';
}

function jobs(op) {
  const rows = [
    ...(op.jobs ?? []).map((job) => ({ ...job, bucket: job.bucket ?? `bucket ${count(job.index)}`, reason: job.progress?.waiting })),
    ...(op.waits ?? []),
  ].sort((a, b) => !a.reason - !b.reason || a.executor.localeCompare(b.executor, 'en', { numeric: true }));
  if (!rows.length) return h('p.aside', 'No job is running at this moment.');
  return h('ul.jobs.scroll', { tabindex: 0, 'aria-label': 'Jobs' }, rows.map(({ executor, bucket, reason, progress }) => h('li',
    h('div.line', h('span', h('b', executor), ' ', h('span.aside', bucket)),
      reason ? badge('waiting') : h('span.phase', progress?.phase ?? 'starting', progress?.total && ` ${percent(progress.done, progress.total)}`)),
    reason ? h('p.reason', reason) : meter(progress?.total, { running: progress?.done }))));
}
