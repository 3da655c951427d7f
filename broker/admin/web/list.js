// A long list that the server searches, sorts and pages. Its state is kept in the address, so that
// it can be shared and survives going back.
import {Failure, get, path, vhostNames} from './api.js';
import {make, refresh} from './dom.js';
import * as format from './format.js';
import {actions, headerCell, name, table} from './widgets.js';

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;

/** @type {Column<Named>} */
const VHOST_COLUMN = {title: 'Virtual host', sort: 'vhost', cell: row => name(row.vhost)};

/** @param {Event} event */
function valueOf(event) {
    return /** @type {HTMLInputElement} */ (event.target).value;
}

/**
 * @template {Named} Row
 * @param {'queue' | 'exchange' | 'connection'} noun
 * @param {Column<Row>[]} columns
 */
export function pagedList(noun, columns) {
    const state = new URLSearchParams(location.hash.split('?')[1]);
    const setting = (/** @type {string} */ key) => state.get(key) ?? '';
    let typingTimer = 0;

    /**
     * @param {Record<string, string>} changes
     * @param {number} [delayMs]
     */
    function change(changes, delayMs = 0) {
        for (const [key, value] of Object.entries({page: '', ...changes})) {
            if (value)
                state.set(key, value);
            else
                state.delete(key);
        }
        history.replaceState(null, '', `#/${noun}s?${state}`);
        clearTimeout(typingTimer);
        typingTimer = setTimeout(refresh, delayMs);
    }

    /** @returns {Promise<Paged<Row>>} */
    async function load() {
        const vhost = setting('vhost');
        const route = !vhost ? `${noun}s` : noun === 'connection'
            ? path`vhosts/${vhost}/connections` : path`${`${noun}s`}/${vhost}`;
        const query = {
            page: setting('page') || '1',
            page_size: String(PAGE_SIZE),
            name: setting('name').trim(),
            ...setting('sort') &&
                {sort: setting('sort'), sort_reverse: String(state.has('reverse'))},
        };
        try {
            return await get(`${route}?${Object.entries(query).map(
                ([key, value]) => `${key}=${encodeURIComponent(value)}`).join('&')}`);
        } catch (error) {
            // The list has shrunk, and the page is past its end.
            if (!(error instanceof Failure && error.status === 400 && state.has('page')))
                throw error;
            state.delete('page');
            return load();
        }
    }

    /** @param {Column<Row>} column */
    function header(column) {
        const {sort, title, numeric} = column;
        if (!sort)
            return headerCell(column, title);
        const chosen = setting('sort') === sort, reversed = state.has('reverse');
        const onclick = () => change({sort, reverse: (chosen ? !reversed : numeric) ? '1' : ''});
        return headerCell(column, make('button', {type: 'button', onclick}, title),
            chosen ? (reversed ? 'descending' : 'ascending') : undefined);
    }

    /** @param {string[]} vhosts */
    function filters(vhosts) {
        return actions(
            make('input', {
                'type': 'search', 'value': setting('name'), 'spellcheck': 'false',
                'placeholder': 'Search by name', 'aria-label': `Search ${noun}s by name`,
                'oninput': event => change({name: valueOf(event)}, TYPING_PAUSE_MS),
            }),
            vhosts.length > 1 && make('select',
                {'aria-label': 'Virtual host', 'onchange': e => change({vhost: valueOf(e)})},
                ['', ...vhosts].map(value => make('option',
                    {value, selected: value === setting('vhost')}, value || 'All virtual hosts'))));
    }

    /** @param {Paged<Row>} list */
    function pager({page, page_count: pages, filtered_count: matches}) {
        const turn = (/** @type {string} */ label, /** @type {number} */ to) => make('button', {
            type: 'button', disabled: to < 1 || to > pages, onclick: () => change({page: `${to}`}),
        }, label);
        const position = pages > 1 ? `, page ${format.count(page)} of ${format.count(pages)}` : '';
        return actions(make('span.muted', {}, format.plural(matches, noun), position),
            pages > 1 && actions(turn('Previous', page - 1), turn('Next', page + 1)));
    }

    return async () => {
        const [list, vhosts] = await Promise.all([load(), vhostNames()]);
        const [first, ...rest] = columns;
        const none = setting('name') ? `No ${noun} has “${setting('name')}” in its name.`
            : `There are no ${noun}s.`;
        const content = make('section.card', {},
            make('div.heading', {}, filters(vhosts), pager(list)),
            table(vhosts.length > 1 ? [first, VHOST_COLUMN, ...rest] : columns, list.items, none,
                header));
        return {content, vhosts};
    };
}
