// The first screen: health, traffic and the nodes.
import {get, may} from './api.js';
import {trafficCharts} from './chart.js';
import {health, memberCards} from './cluster.js';
import * as format from './format.js';
import {figures, heading, name} from './widgets.js';

// Outside the view, so that the history outlasts a visit to another.
const drawCharts = trafficCharts();

/** @returns {View} */
export function overviewView() {
    return {
        title: 'Overview',
        async render(user) {
            /** @type {Cluster | false} */
            const cluster = may(user, 'monitoring') && await get('cluster');
            // The totals would not come, or would leave out what has no leader.
            if (cluster && cluster.health === 'unavailable')
                return [heading('Overview', null), health(cluster), memberCards(cluster)];
            /** @type {Overview} */
            const overview = await get('overview');
            const totals = overview.object_totals;
            return [
                heading('Overview',
                    [name(overview.cluster_name), ` · Tercet ${overview.product_version}`]),
                cluster && health(cluster),
                figures({
                    Queues: format.count(totals.queues),
                    Exchanges: format.count(totals.exchanges),
                    Connections: format.count(totals.connections),
                    Channels: format.count(totals.channels),
                    Consumers: format.count(totals.consumers),
                }),
                drawCharts(overview.message_stats, overview.queue_totals),
                cluster && memberCards(cluster),
            ];
        },
    };
}
