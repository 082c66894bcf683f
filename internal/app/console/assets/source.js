// Asking the console's server.

let skew = 0;

// now is the server's time, since a viewer's clock may be wrong.
export const now = () => Date.now() + skew;

// ask gives { data } or { error }, and never throws.
export async function ask(path) {
  let response;
  try {
    // A user and password in the page's own address would make fetch refuse a relative one.
    const url = new URL(`api/${path}`, location.origin + location.pathname);
    response = await fetch(url, { signal: AbortSignal.timeout(20_000) });
    const ahead = Date.parse(response.headers.get('Date')) - Date.now();
    skew = Math.abs(ahead) > 3000 ? ahead : 0;
    const body = await response.json();
    return response.ok ? { data: body } : { error: { code: body.error.code, message: body.error.message } };
  } catch {
    const message = response ? `it answered with status ${response.status}; reload the page` : 'check that `tamp serve --http` is running';
    return { error: { code: 'console_down', message } };
  }
}

// Source polls one path, one request at a time. It keeps its data through an error.
export class Source {
  #due = 0;
  #asking = null;

  constructor(every, changed) {
    Object.assign(this, { every, changed });
  }

  async poll(path) {
    if (path !== this.path) {
      this.#due = 0;
      this.#asking = null;
      Object.assign(this, { path, data: undefined, error: undefined });
    }
    if (!path || this.#asking || performance.now() < this.#due) return;
    const began = performance.now();
    const asking = (this.#asking = ask(path));
    const { data, error } = await asking;
    if (asking !== this.#asking) return;
    this.#asking = null;
    this.#due = began + (error ? 1000 : this.every);
    if (data) Object.assign(this, { data, at: now() });
    this.error = error;
    this.changed();
  }
}
