'use strict';
const http = require('node:http');
const { text } = require('node:stream/consumers');
const { Queue, millis } = require('./queue');

const atom = 'xmlns="http://www.w3.org/2005/Atom"';
const elements = (fields) => Object.entries(fields).map(([name, value]) => `<${name}>${value}</${name}>`).join('');
const failure = (code, detail) => [code, `<Error>${elements({ Code: code, Detail: detail })}</Error>`];

function describe(name, queue) {
  const now = new Date().toISOString();
  const scheduled = [...queue.entries].filter((entry) => entry.scheduled).length;
  const dead = queue.deadLetters.entries.size;
  const description = elements({
    ...queue.settings,
    CreatedAt: now,
    UpdatedAt: now,
    AccessedAt: now,
    MessageCount: queue.entries.size + dead,
    CountDetails: elements({ ActiveMessageCount: queue.entries.size - scheduled, ScheduledMessageCount: scheduled, DeadLetterMessageCount: dead }),
  });
  return `<entry ${atom}><title>${name}</title><content type="application/xml"><QueueDescription>${description}</QueueDescription></content></entry>`;
}

function put(queues, name, body, isUpdate) {
  const description = body.slice(body.indexOf('<QueueDescription'));
  const settings = Object.fromEntries([...description.matchAll(/<(\w+)>([^<]*)<\/\1>/g)].map(([, field, value]) => [field, value]));
  const outside = (duration, least, most) => duration && (millis(duration) < least || millis(duration) > most);
  if (outside(settings.LockDuration, 5000, 300000)) return failure(400, 'LockDuration must be 5 seconds to 5 minutes.');
  if (outside(settings.AutoDeleteOnIdle, 300000, Infinity)) return failure(400, 'AutoDeleteOnIdle must be at least 5 minutes.');
  if (isUpdate !== queues.has(name)) return isUpdate ? failure(404, 'No such entity.') : failure(409, 'The entity already exists.');
  if (isUpdate) queues.get(name).update(settings);
  else queues.set(name, new Queue(settings));
  queues.get(name).forwardsDeadLettersTo = queues.get(settings.ForwardDeadLetteredMessagesTo?.split('/').pop());
  return [isUpdate ? 200 : 201, describe(name, queues.get(name))];
}

function remove(queues, name) {
  const queue = queues.get(name);
  if (!queue) return failure(404, 'No such entity.');
  queues.delete(name);
  queue.deleted = true;
  for (const consumer of [...queue.consumers, ...queue.deadLetters.consumers]) consumer.drop();
  return [200, ''];
}

function get(queues, name, query) {
  if (name === '$resources/queues') {
    const skip = Number(query.get('$skip'));
    const page = [...queues.keys()].sort().slice(skip, skip + Number(query.get('$top') ?? 100));
    return [200, `<feed ${atom}><title>Queues</title>${page.map((each) => describe(each, queues.get(each))).join('')}</feed>`];
  }
  // Azure answers for a missing queue with this feed, not with 404.
  return [200, queues.has(name) ? describe(name, queues.get(name)) : `<feed ${atom}><title>Publicly Listed Services</title></feed>`];
}

exports.managementServer = (queues, rightsOf) => http.createServer(async (request, response) => {
  const url = new URL(request.url, 'http://localhost');
  const name = decodeURIComponent(url.pathname.slice(1)).toLowerCase();
  const body = await text(request).catch(() => undefined);
  if (body === undefined) return; // the client has gone
  let answer;
  if (rightsOf(request.headers.authorization) !== 'manage') answer = failure(401, 'Manage claim is required for this operation.');
  else if (request.method === 'PUT') answer = put(queues, name, body, 'if-match' in request.headers);
  else if (request.method === 'DELETE') answer = remove(queues, name);
  else answer = get(queues, name, url.searchParams);
  response.writeHead(answer[0], { 'Content-Type': 'application/atom+xml' }).end(answer[1]);
});
