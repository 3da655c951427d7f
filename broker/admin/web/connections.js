// The list of connections.
import {call, may, path} from './api.js';
import {ask} from './dialog.js';
import {make} from './dom.js';
import * as format from './format.js';
import {pagedList} from './list.js';
import {badge, badges, button, heading, name} from './widgets.js';

/** @param {Connection} connection */
function close(connection) {
    ask({
        title: 'Close this connection?', verb: 'Close connection', dangerous: true,
        text: [name(connection.name), ' of ', name(connection.user), ' is closed, and what it has ',
            'not acknowledged is requeued. Most clients connect again by themselves.'],
        async run() {
            await call('DELETE', path`connections/${connection.name}`);
            return 'The connection is closed.';
        },
    });
}

/** @param {Connection} connection */
function identity(connection) {
    const {connection_name: label, product} = connection.client_properties ?? {};
    const client = label ?? product;
    return [name(connection.name), ' ', badges({TLS: connection.ssl}),
        typeof client === 'string' && make('div.muted', {}, name(client))];
}

/** @returns {View} */
export function connectionsView() {
    /** @type {User} */
    let viewer;
    /** @type {Column<Connection>[]} */
    const columns = [
        {title: 'Name', sort: 'name', cell: identity},
        {title: 'User', sort: 'user', cell: row => name(row.user)},
        {title: 'Node', sort: 'node', cell: row => name(row.node)},
        {title: 'State', cell: ({state}) => badge(state, state === 'running' ? 'good' : 'warn')},
        {title: 'Channels', sort: 'channels', numeric: true,
            cell: row => format.count(row.channels)},
        {title: 'Since', sort: 'connected_at', numeric: true,
            cell: row => format.moment(row.connected_at)},
        {title: '', numeric: true, cell: row =>
            (may(viewer, 'administrator') || row.user === viewer.name) &&
                button('Close', () => close(row))},
    ];
    const list = pagedList('connection', columns);
    return {
        title: 'Connections',
        async render(user) {
            viewer = user;
            return [heading('Connections', null), (await list()).content];
        },
    };
}
