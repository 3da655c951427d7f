// One queue.
import {call, get, path} from './api.js';
import {bindingsCard, getBindings} from './bindings.js';
import {trafficCharts} from './chart.js';
import {ask} from './dialog.js';
import {make} from './dom.js';
import * as format from './format.js';
import {messageBrowser, publish} from './messages.js';
import {queueBadges} from './queues.js';
import {badge, button, card, facts, heading, name, pairs, table} from './widgets.js';

/** @type {Column<Consumer>[]} */
const CONSUMER_COLUMNS = [
    {title: 'Tag', cell: consumer => name(consumer.consumer_tag)},
    {title: 'Connection', cell: consumer => name(consumer.channel_details.connection_name)},
    {title: 'User', cell: consumer => name(consumer.channel_details.user)},
    {title: 'Node', cell: consumer => name(consumer.channel_details.node)},
    {title: 'Acks', cell: consumer => consumer.ack_required ? 'manual' : 'automatic'},
    {title: 'Prefetch', numeric: true,
        cell: ({prefetch_count: limit}) => limit ? format.count(limit) : 'no limit'},
];

/**
 * @param {Queue} queue
 * @param {string} route
 */
function purge(queue, route) {
    ask({
        title: 'Purge this queue?', verb: 'Purge', dangerous: true,
        text: ['The ready messages of ', name(queue.name),
            ` (now ${format.count(queue.messages_ready)}) are dropped for good. `,
            'Those that consumers hold stay.'],
        async run() {
            await call('DELETE', `${route}/contents`);
            return `${queue.name} is purged.`;
        },
    });
}

/**
 * @param {Queue} queue
 * @param {string} route
 */
function remove(queue, route) {
    ask({
        title: 'Delete this queue?', verb: 'Delete', dangerous: true,
        text: [name(queue.name), ' goes for good, with its bindings and its messages ',
            `(now ${format.count(queue.messages)}). Its consumers are cancelled.`],
        async run() {
            await call('DELETE', route);
            location.hash = '#/queues';
            return `${queue.name} is deleted.`;
        },
    });
}

/** @param {Queue} queue */
function details(queue) {
    return card('Details', facts({
        Leader: queue.leader ? name(queue.leader) : badge('none', 'bad'),
        Replicas: queue.members.map(node => queue.online.includes(node) ? badge(node)
            : badge(`${node} is down`, 'bad')),
        Arguments: pairs(queue.arguments) || 'none',
        Policy: queue.policy ? name(queue.policy) : 'none',
        'By policy': pairs(queue.effective_policy_definition),
    }));
}

/**
 * @param {Named} which
 * @returns {View}
 */
export function queueView(which) {
    const route = path`queues/${which.vhost}/${which.name}`;
    const drawCharts = trafficCharts(), drawMessages = messageBrowser(route);
    return {
        title: which.name,
        async render() {
            /** @type {[Queue, Paged<Binding>]} */
            const [queue, bindings] =
                await Promise.all([get(route), getBindings(`${route}/bindings`)]);
            return [
                heading(name(queue.name), ['Queue in ', name(queue.vhost), ' ', queueBadges(queue)],
                    button('Publish', () => publish(queue.vhost, 'amq.default', queue.name)),
                    button('Purge', () => purge(queue, route), 'danger'),
                    button('Delete', () => remove(queue, route), 'danger')),
                drawCharts(queue.message_stats, queue),
                make('div.columns', {}, details(queue), bindingsCard(queue, 'queue', bindings)),
                card('Consumers',
                    table(CONSUMER_COLUMNS, queue.consumer_details ?? [], 'There are none.')),
                drawMessages(),
            ];
        },
    };
}
