// Virtual hosts.
import {call, path} from './api.js';
import {ask} from './dialog.js';
import {button, card, name, table} from './widgets.js';

function add() {
    ask({
        title: 'Add a virtual host', verb: 'Add virtual host',
        fields: [{name: 'vhost', label: 'Name', required: true}],
        async run({vhost}) {
            await call('PUT', path`vhosts/${vhost}`, {});
            return `The virtual host ${vhost} is added.`;
        },
    });
}

/** @param {string} vhost */
function remove(vhost) {
    ask({
        title: 'Delete this virtual host?', verb: 'Delete', dangerous: true,
        text: [name(vhost), ' goes for good, with all its queues and their messages.'],
        fields: [{name: 'typed', label: 'Its name', required: true, hint: 'Type it to confirm.'}],
        async run({typed}) {
            if (typed !== vhost)
                throw new Error('That is not its name');
            await call('DELETE', path`vhosts/${vhost}`);
            return `The virtual host ${vhost} is deleted.`;
        },
    });
}

/** @type {Column<string>[]} */
const COLUMNS = [
    {title: 'Name', cell: name},
    {title: '', numeric: true, cell: vhost => button('Delete', () => remove(vhost), 'danger')},
];

/** @param {string[]} vhosts */
export function vhostsCard(vhosts) {
    return card('Virtual hosts', table(COLUMNS, vhosts, 'There are none.'),
        button('Add virtual host', add));
}
