// Prints what bin/supply needs to know of the app, as names and values that each end in a NUL.
const fs = require('fs')
const path = require('path')

const read = file => (fs.existsSync(file) ? fs.readFileSync(file, 'utf8').trim() : '')
const names = dependencies => Object.keys(dependencies || {})

let app
try {
  app = JSON.parse(read('package.json') || '{}')
} catch (error) {
  console.error(` !     package.json is not valid JSON: ${error.message}`)
  process.exit(1)
}
const scripts = app.scripts || {}
const engines = app.engines || {}

// The lowest version that the app accepts, if the stack's is not among them.
function wantedNode() {
  const range = engines.node || read('.node-version') || read('.nvmrc')
  if (!range) return ''
  const semver = require(require.resolve('semver', { paths: [path.dirname(fs.realpathSync(process.argv[2]))] }))
  if (!semver.validRange(range) || semver.satisfies(process.version, range)) return ''
  return String(semver.minVersion(range) || '').replace(/(\.0)+$/, '')
}

function manager() {
  if (fs.existsSync('pnpm-lock.yaml')) return 'pnpm'
  if (!fs.existsSync('yarn.lock')) return 'npm'
  return /^__metadata:/m.test(read('yarn.lock')) ? 'berry' : 'yarn'
}

function toolVersion(name) {
  const [declared, pinned] = String(app.packageManager || '').split(/[@+]/)
  return (declared === name && pinned) || engines[name]
}

// The package managers that a script or the Procfile calls. Dropping NULs makes a UTF-16 file readable enough.
function namedTools(tool) {
  const commands = [...Object.values(scripts), read('Procfile').replace(/\0/g, '')].join('\n')
  const named = ['yarn', 'pnpm'].filter(name => new RegExp(`(^|[\\s:;&|("'])${name}($|[\\s;&|)"'])`).test(commands))
  return named.filter(name => name !== 'yarn' || tool !== 'berry').join(' ')
}

// A start script is run as it is where npm would add nothing but its own time and memory.
function startCommand(tool) {
  if (tool === 'berry') return scripts.start ? 'yarn start' : ''
  if (scripts.start) {
    const needsNpm = scripts.prestart || scripts.poststart || app.config || scripts.start.includes('npm_')
    return needsNpm ? 'npm start' : scripts.start
  }
  const main = ['server.js', app.main, 'index.js', 'app.js'].find(file => /^[\w./@-]+$/.test(file || '') && fs.existsSync(file))
  return main ? `node ./${path.normalize(main)}` : ''
}

const tool = manager()
const build = ['heroku-postbuild', 'build'].find(name => scripts[name])
const installScripts = ['preinstall', 'install', 'postinstall', 'prepare'].some(name => scripts[name])
const needed = [...names(app.dependencies), ...(build || installScripts ? names(app.devDependencies) : [])]
const facts = {
  name: app.name,
  version: app.version,
  node: process.versions.node,
  headers: path.resolve(process.execPath, '../..'),
  wanted: wantedNode(),
  tool,
  named: namedTools(tool),
  yarnPackage: `yarn@${toolVersion('yarn') || '1'}`,
  berryPackage: `@yarnpkg/cli-dist@${toolVersion('yarn') || '4'}`,
  pnpmPackage: `pnpm@${toolVersion('pnpm') || '10'}`,
  ownYarn: (read('.yarnrc.yml').match(/^yarnPath: *["']?([^"'\s]+)/m) || [])[1],
  install: needed.length || names(app.optionalDependencies).length || app.workspaces || installScripts || ['binding.gyp', 'pnpm-workspace.yaml'].some(fs.existsSync),
  needsDev: build || installScripts,
  hasDev: names(app.devDependencies).length,
  prebuild: scripts['heroku-prebuild'] && 'heroku-prebuild',
  build,
  cleanup: scripts['heroku-cleanup'] && 'heroku-cleanup',
  start: startCommand(tool),
}
process.stdout.write(Object.entries(facts).map(([name, value]) => `${name}\0${value || ''}\0`).join(''))
