// Usage: vendored.js npm|yarn|pnpm --include=dev|--omit=dev
// Fails, saying why, unless node_modules is what the lock file would install on this platform.
const fs = require('fs')
const path = require('path')

const [tool, groups] = process.argv.slice(2)
const read = file => (fs.existsSync(file) ? fs.readFileSync(file, 'utf8').trim().replace(/\r/g, '') : '')
const readJSON = file => JSON.parse(read(file) || '{}')
const real = file => path.relative('.', fs.realpathSync(file))
const isInstalled = dir => dir.split('/').includes('node_modules')

function refuse(reason) {
  throw new Error(reason)
}

const libc = read('/proc/self/maps').includes('/ld-musl-') ? 'musl' : 'glibc'

function fitsPlatform(manifest) {
  return Object.entries({ os: process.platform, cpu: process.arch, libc }).every(([key, ours]) => {
    const listed = [].concat(manifest[key] || [])
    return !listed.includes(`!${ours}`) && (listed.includes(ours) || listed.includes('any') || listed.every(value => value.startsWith('!')))
  })
}

// Where no lock file gives a missing package's platform, its name does, as in @esbuild/linux-x64.
function namesPlatform(name) {
  const ours = new RegExp(`linux(musl)?-(${process.arch}${process.arch === 'x64' ? '|64' : ''})\\b`)
  return ours.test(name) && !(libc === 'musl' ? /-(gnu|glibc)/ : /musl/).test(name)
}

// Each kind of lock file gives a package's entry: undefined if it has none, and null if it has no say.
function npmLock() {
  const lock = JSON.parse(read('npm-shrinkwrap.json') || read('package-lock.json') || 'null')
  if (!lock) return { entry: () => null }
  const flatten = (parent, dir) =>
    Object.entries(parent.dependencies || {}).flatMap(([name, entry]) => {
      const inner = path.join(dir, 'node_modules', name)
      // The oldest format has an alias, or a URL, where the version would be.
      const version = (entry.version.match(/^(?:npm:.+@)?(\d.*)/) || [])[1]
      return [[inner, { ...entry, version }], ...flatten(entry, inner)]
    })
  const packages = lock.packages || Object.fromEntries(flatten(lock, ''))
  const record = readJSON('node_modules/.package-lock.json').packages || {}
  for (const [dir, entry] of Object.entries(packages)) {
    if (/^git/.test(entry.resolved) && record[dir] && record[dir].resolved !== entry.resolved) refuse(`${dir} is from another commit`)
  }
  return { entry: dir => packages[dir] }
}

function yarnLock() {
  const entries = new Map()
  const record = readJSON('node_modules/.yarn-integrity').lockfileEntries || {}
  for (const [, patterns, body] of read('yarn.lock').matchAll(/^([^#\s].*):((?:\n .*)+)/gm)) {
    const field = name => (body.match(new RegExp(`^  ${name} "?([^"\\n]+)`, 'm')) || [])[1]
    for (const pattern of patterns.replace(/"/g, '').split(', ')) {
      if (record[pattern] && record[pattern] !== field('resolved')) refuse(`${pattern} is from another source`)
      entries.set(pattern, { version: field('version') })
    }
  }
  return { entry: (dir, name, range) => entries.get(`${name}@${range}`) }
}

// pnpm keeps the part of the lock file that it installed. Each line is compared together with those that it is under.
function pnpmLock() {
  const lines = text => {
    const above = []
    return text.split('\n').filter(Boolean).map(line => {
      above.length = line.search(/\S|$/)
      above.push(line.trim())
      return above.filter(Boolean).join(' ')
    })
  }
  const wanted = new Set(lines(read('pnpm-lock.yaml')))
  const record = read('node_modules/.pnpm/lock.yaml') || refuse('pnpm did not install it')
  if (!lines(record).every(line => wanted.has(line) || line.endsWith('{}'))) refuse('it was installed from another pnpm-lock.yaml')
  return { entry: () => null, projects: [...wanted].flatMap(line => (line.match(/^importers: (\S+):$/) || []).slice(1)) }
}

function locate(name, from) {
  for (let dir = from; ; dir = path.dirname(dir)) {
    const candidate = path.join(dir, 'node_modules', name)
    if (fs.existsSync(path.join(candidate, 'package.json'))) return real(candidate)
    if (dir === path.dirname(dir)) return undefined
  }
}

// npm and Yarn link each workspace into node_modules.
function workspaces(dir) {
  return fs.readdirSync(dir).flatMap(name => {
    const inner = path.join(dir, name)
    if (name.startsWith('@')) return workspaces(inner)
    return isInstalled(real(inner)) ? [] : [real(inner)]
  })
}

function check() {
  const lock = { npm: npmLock, yarn: yarnLock, pnpm: pnpmLock }[tool]()
  const dirs = new Set(['', ...(lock.projects || workspaces('node_modules'))])
  for (const dir of dirs) { // which grows as dependencies are found
    const manifest = readJSON(path.join(dir, 'package.json'))
    const optional = manifest.optionalDependencies || {}
    const peers = tool === 'yarn' ? {} : manifest.peerDependencies
    const needed = { ...(groups === '--include=dev' && !isInstalled(dir) && manifest.devDependencies), ...manifest.dependencies }
    const bundled = manifest.bundleDependencies || manifest.bundledDependencies || []
    for (const [name, range] of Object.entries({ ...peers, ...needed, ...optional })) {
      if (isInstalled(dir) && (bundled === true || bundled.includes(name))) continue
      const found = locate(name, dir)
      if (found === undefined) {
        const locked = lock.entry(path.join('node_modules', name), name, range) || {}
        const isOurs = locked.os ? fitsPlatform(locked) && !(libc === 'glibc' && /musl/.test(name)) : namesPlatform(name)
        if (name in optional ? isOurs : name in needed) refuse(`${name} is missing`)
        continue
      }
      dirs.add(found)
      if (!isInstalled(found)) continue
      const installed = readJSON(path.join(found, 'package.json'))
      // A C library is left out of this, since older tools install a package for each.
      if (!fitsPlatform({ ...installed, libc: [] })) refuse(`${name} is for another platform`)
      if (/^file:(?!.*\.(tgz|tar\.gz|tar)$)/.test(range) && !isInstalled(dir)) refuse(`${name} is a copy of a folder that may have changed`)
      const locked = lock.entry(found, name, range)
      if (locked === undefined) refuse(`${name} is not in the lock file`)
      if (locked && locked.version && locked.version !== installed.version.replace(/^v|\+.*/g, '') && locked.version !== installed.version) {
        refuse(`it has ${name} ${installed.version}, and the lock file has ${locked.version}`)
      }
    }
  }
}

try {
  check()
} catch (error) {
  console.log(`-----> Replacing the node_modules that came with the app: ${error.message}`)
  process.exit(1)
}
