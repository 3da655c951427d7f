// The list of exchanges, and one of them.
import {call, get, path} from './api.js';
import {bindingsCard, getBindings} from './bindings.js';
import {ask, objectField, objectOf} from './dialog.js';
import {pagedList} from './list.js';
import {publish} from './messages.js';
import {badges, button, card, empty, facts, heading, link, name, pairs} from './widgets.js';

const TYPES = ['direct', 'topic', 'fanout', 'headers', 'x-consistent-hash', 'x-delayed-message'];

/** @param {Exchange} exchange */
function exchangeBadges({durable, internal, auto_delete: autoDelete}) {
    return badges({'transient': !durable, internal, 'auto-delete': autoDelete});
}

/** @type {Column<Exchange>[]} */
const COLUMNS = [
    {title: 'Name', sort: 'name', cell: row => [link('exchanges', row), ' ', exchangeBadges(row)]},
    {title: 'Type', sort: 'type', cell: row => row.type},
    {title: 'Arguments', cell: row => pairs(row.arguments)},
];

/** @param {string[]} vhosts */
function addExchange(vhosts) {
    ask({
        title: 'Add an exchange', verb: 'Add exchange',
        fields: [
            {name: 'exchange', label: 'Name', required: true},
            {name: 'vhost', label: 'Virtual host', choices: vhosts},
            {name: 'type', label: 'Type', choices: TYPES},
            objectField('Arguments', '{"alternate-exchange": "unrouted"}'),
        ],
        async run(answers) {
            await call('PUT', path`exchanges/${answers.vhost}/${answers.exchange}`,
                {type: answers.type, durable: true, arguments: objectOf(answers, 'arguments')});
            return `The exchange ${answers.exchange} is declared.`;
        },
    });
}

/** @returns {View} */
export function exchangesView() {
    const list = pagedList('exchange', COLUMNS);
    return {
        title: 'Exchanges',
        async render() {
            const {content, vhosts} = await list();
            const add = button('Add exchange', () => addExchange(vhosts));
            return [heading('Exchanges', null, add), content];
        },
    };
}

/**
 * @param {Exchange} exchange
 * @param {string} route
 */
function remove(exchange, route) {
    ask({
        title: 'Delete this exchange?', verb: 'Delete', dangerous: true,
        text: [name(exchange.name), ' goes with its bindings. Publishing to it will then fail.'],
        async run() {
            await call('DELETE', route);
            location.hash = '#/exchanges';
            return `${exchange.name} is deleted.`;
        },
    });
}

/**
 * @param {Named} which
 * @returns {View}
 */
export function exchangeView(which) {
    const route = path`exchanges/${which.vhost}/${which.name}`;
    const isDefault = which.name === 'amq.default', isBuiltIn = which.name.startsWith('amq.');
    return {
        title: which.name,
        async render() {
            /** @type {[Exchange, Paged<Binding> | false]} */
            const [exchange, bindings] = await Promise.all(
                [get(route), !isDefault && getBindings(`${route}/bindings/source`)]);
            return [
                heading(name(exchange.name || 'The default exchange'),
                    ['Exchange in ', name(which.vhost), ' ', exchangeBadges(exchange)],
                    !exchange.internal && button('Publish', () => publish(which.vhost, which.name)),
                    !isBuiltIn && button('Delete', () => remove(exchange, route), 'danger')),
                card('Details', facts({
                    Type: exchange.type,
                    Arguments: pairs(exchange.arguments) || 'none',
                    Policy: exchange.policy ? name(exchange.policy) : 'none',
                })),
                bindings ? bindingsCard(exchange, 'exchange', bindings)
                    : card('Bindings', empty('Every queue is bound to it by its own name.')),
            ];
        },
    };
}
