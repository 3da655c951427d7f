// Looking at messages, and publishing one.
import {call, get, path, reasonOf} from './api.js';
import {ask, objectField, objectOf} from './dialog.js';
import {make, refresh} from './dom.js';
import * as format from './format.js';
import {actions, badges, button, card, empty, facts, name, pairs} from './widgets.js';

const BATCH = 10;
const MAX_MESSAGES = 100;
const MAX_SHOWN_BYTES = 16384;
const PERSISTENT = 2;

/**
 * @param {Message} message
 * @param {number} index
 */
function messageArticle(message, index) {
    return make('article.message', {},
        make('h3', {}, `Message ${index + 1} `,
            make('span.muted', {}, format.size(message.payload_bytes)), ' ', badges({
                [message.state]: message.state !== 'ready',
                'redelivered': message.redelivered,
                'in base64': message.payload_encoding === 'base64',
                [`first ${format.size(MAX_SHOWN_BYTES)}`]: message.payload_bytes > MAX_SHOWN_BYTES,
            })),
        facts({
            'Exchange': name(message.exchange || '(default exchange)'),
            'Routing key': name(message.routing_key),
            'Properties': pairs(message.properties),
        }),
        message.payload && make('pre', {tabindex: '0'}, message.payload));
}

/**
 * Returns a function that draws the card. Messages are read only when the user asks.
 * @param {string} route Of the queue.
 */
export function messageBrowser(route) {
    /** @type {{messages: Message[], next: unknown} | undefined} */
    let found;
    let refusal = '';

    /** @param {number} count */
    async function look(count) {
        try {
            found = await get(`${route}/messages?count=${count}&truncate=${MAX_SHOWN_BYTES}`);
            refusal = '';
        } catch (error) {
            refusal = reasonOf(error);
        }
        refresh();
    }

    return () => {
        const shown = found?.messages.length ?? 0;
        return card('Messages', [
            make('p.refusal', {role: 'alert'}, refusal),
            make('div', {}, shown > 0 ? found?.messages.map(messageArticle) : empty(found
                ? 'The queue is empty.' : 'Looking takes nothing out and marks nothing.')),
            actions(Boolean(found?.next) && shown < MAX_MESSAGES &&
                button('Show more', () => look(shown + BATCH))),
        ], button(found ? 'Look again' : 'Look at messages', () => look(BATCH)));
    };
}

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {string} [queue] The routing key, where that is not the user's to choose.
 */
export function publish(vhost, exchange, queue) {
    ask({
        title: 'Publish a message', verb: 'Publish', text: ['To ', name(queue ?? exchange), '.'],
        fields: [
            ...queue ? [] : [{name: 'key', label: 'Routing key'}],
            {name: 'payload', label: 'Body', type: 'lines'},
            objectField('Headers', '{"region": "north"}'),
            objectField('Properties', '{"content_type": "text/plain"}'),
        ],
        async run(answers) {
            const headers = objectOf(answers, 'headers');
            const {routed} = await call('POST', path`exchanges/${vhost}/${exchange}/publish`, {
                routing_key: queue ?? answers.key,
                payload: answers.payload,
                payload_encoding: 'string',
                properties: {
                    delivery_mode: PERSISTENT,
                    ...Object.keys(headers).length > 0 && {headers},
                    ...objectOf(answers, 'properties'),
                },
            });
            if (!routed)
                throw new Error('No queue took the message, so it was dropped');
            return 'The message is published.';
        },
    });
}
