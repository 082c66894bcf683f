// Figures and times as people read them.
import { h } from './dom.js';
import { now } from './source.js';

export const count = (n) => n.toLocaleString('en');

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export const percent = (part, whole) => `${whole > 0 ? Math.floor((100 * part) / whole) : 0}%`;

export function bytes(n) {
  const units = ['B', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB'];
  let unit = 0;
  for (; Math.abs(n) >= 999.5; unit++) n /= 1000;
  return `${n.toFixed(unit && Math.abs(n) < 99.95 ? 1 : 0)}\u00a0${units[unit]}`;
}

export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  const [days, hours, minutes] = [s / 86400, (s / 3600) % 24, (s / 60) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  if (minutes) return minutes < 10 ? `${minutes} min ${s % 60} s` : `${minutes} min`;
  return s ? `${s} s` : '< 1 s';
}

export function relative(time) {
  const ahead = Date.parse(time) - now();
  const text = Math.abs(ahead) < 2000 ? 'just now' : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
  return h('time', { datetime: time, title: date(time) }, text);
}

const dates = new Intl.DateTimeFormat(undefined, {
  month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', hourCycle: 'h23', timeZoneName: 'short',
});

export const date = (time) => dates.format(new Date(time));

// setting drops the zero units of a Go duration, such as "4h0m0s".
export const setting = (text) => text.replace(/(?<=[hm])0[ms]/g, '');

export const scope = (s) => (s.cluster ? 'cluster' : [s.database, s.table, s.partition].filter(Boolean).join('.'));

export const elapsed = (op) => duration((op.ended ? Date.parse(op.ended) : now()) - Date.parse(op.created));

export const flags = (request) => [
  request.executor && `only ${request.executor}`,
  request.parallel && `${request.parallel} at once`,
  request.rate && `${bytes(request.rate)}/s`,
  request.min_garbage && `from ${+(100 * request.min_garbage).toFixed(2)}% garbage`,
  request.verify && 'verify',
  request.keep_going && 'keep going',
].filter(Boolean);
