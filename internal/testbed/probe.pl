#!/usr/bin/perl
# A web app for tests. GET answers with its pid and logs the path; POST runs its body in bash and answers with the
# output. It answers 500 while the file "sick" exists. Arguments: seconds to wait first, and the address to listen on.
use IO::Socket::INET;
$| = 1;
$SIG{CHLD} = 'IGNORE';
sleep $ARGV[0];
my $pid = $$;
my $server = IO::Socket::INET->new(LocalAddr => $ARGV[1] // '0.0.0.0', LocalPort => $ENV{PORT}, Listen => 128, ReuseAddr => 1) or die "listen: $!";
while (1) {
	my $client = $server->accept or next;
	next if fork // 1;
	close $server;
	$SIG{CHLD} = 'DEFAULT';
	while (my ($method, $path) = (<$client> // '') =~ /^(\w+) (\S+)/) {
		my ($length, $body) = (0, "$ENV{CF_INSTANCE_GUID} $pid");
		while (<$client>) { $length = $1 if /^content-length: (\d+)/i; last if /^\r?$/ }
		if ($method eq 'POST') {
			read $client, my $script, $length;
			open my $output, '-|', 'bash', '-c', "exec 2>&1; MAIN=$pid; $script";
			$body = do { local $/; <$output> } // '';
		} else {
			print "GET $path\n";
		}
		my $status = $method eq 'GET' && -e 'sick' ? 500 : 200;
		print $client "HTTP/1.1 $status X\r\nContent-Length: " . length($body) . "\r\n\r\n$body";
	}
	exit;
}
