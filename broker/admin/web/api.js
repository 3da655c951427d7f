// Calling the HTTP API. The login goes in a header that only this tab can send, and never in a
// cookie or the browser's own store of logins, so no other site can act with it.

const LOGIN_KEY = 'tercet-login';
const TIMEOUT_MS = 10000;

export class Failure extends Error {
    /**
     * @param {number} status 0 if the node did not answer.
     * @param {string} reason
     */
    constructor(status, reason) {
        super(reason);
        this.status = status;
    }
}

/** @param {unknown} error */
export function reasonOf(error) {
    const text = error instanceof Error ? error.message : String(error);
    return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith('.') ? '' : '.');
}

/**
 * Keeps the digits of an integer that a number would round, such as an id in a header.
 * @param {string} text
 */
export function parseJson(text) {
    return JSON.parse(text, (_, value, context) => {
        const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
        return rounded && context?.source ? JSON.rawJSON(context.source) : value;
    });
}

/**
 * A template tag that makes each value one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export function path(parts, ...names) {
    // A browser resolves these however they are spelled, and would then act on something else.
    if (names.some(name => name === '.' || name === '..'))
        throw new Failure(400, 'A browser cannot ask for the names "." and ".."; use tercetctl');
    return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * @param {'GET' | 'PUT' | 'POST' | 'DELETE'} method
 * @param {string} route Below /api/.
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function call(method, route, body) {
    const patience = new AbortController();
    setTimeout(() => patience.abort(), TIMEOUT_MS);
    let response, text;
    try {
        response = await fetch(`api/${route}`, {
            method,
            body: JSON.stringify(body),
            headers: {
                'Authorization': `Basic ${sessionStorage.getItem(LOGIN_KEY)}`,
                'Content-Type': 'application/json',
                'X-Requested-With': 'fetch', // Or a 401 would bring up the browser's own prompt.
            },
            signal: patience.signal,
        });
        text = await response.text();
    } catch {
        throw new Failure(0, method === 'GET' ? 'This node does not answer'
            : 'This node did not answer, so the change may or may not have been made');
    }
    const answer = text && response.headers.get('Content-Type')?.includes('json')
        ? parseJson(text) : null;
    if (!response.ok)
        throw new Failure(response.status, answer?.reason ?? `HTTP status ${response.status}`);
    return answer;
}

/** @param {string} route */
export function get(route) {
    return call('GET', route);
}

/**
 * @param {string} user
 * @param {string} password
 */
export function keepLogin(user, password) {
    const bytes = new TextEncoder().encode(`${user}:${password}`);
    sessionStorage.setItem(LOGIN_KEY, btoa(String.fromCharCode(...bytes)));
}

export function dropLogin() {
    sessionStorage.removeItem(LOGIN_KEY);
}

export function hasLogin() {
    return sessionStorage.getItem(LOGIN_KEY) !== null;
}

/**
 * @param {User} user
 * @param {string} tag
 */
export function may(user, tag) {
    return user.tags.includes(tag) || user.tags.includes('administrator');
}

/** @returns {Promise<string[]>} Those that the user can see. */
export async function vhostNames() {
    /** @type {{name: string}[]} */
    const vhosts = await get('vhosts?columns=name');
    return vhosts.map(vhost => vhost.name).sort();
}
